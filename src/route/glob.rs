//! The path language of routes, `except` and write rules.
//!
//! `{name}` is one or more characters within a segment, and `{*name}` across segments. `*` and
//! `**` are the same without a name, and may be empty.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Text(String),
    Wildcard { name: Option<String>, spans_segments: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Glob(pub Vec<Piece>);

const ANY_SEGMENTS: Piece = Piece::Wildcard { name: None, spans_segments: true };

impl Glob {
    pub fn parse(text: &str) -> Result<Self, String> {
        static PIECES: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\{\*?\w+\}|\*\*?|[^{}*]+|[{}]").expect("a valid pattern")
        });
        let pieces = PIECES.find_iter(text).map(|piece| match piece.as_str() {
            "{" | "}" => Err(format!("{text:?} has a stray brace; write {{name}} or {{*name}}")),
            stars @ ("*" | "**") => {
                Ok(Piece::Wildcard { name: None, spans_segments: stars == "**" })
            }
            named if named.starts_with('{') => Ok(Piece::Wildcard {
                name: Some(named.trim_matches(['{', '*', '}']).into()),
                spans_segments: named.contains('*'),
            }),
            literal => Ok(Piece::Text(literal.into())),
        });
        pieces.collect::<Result<_, _>>().map(Self)
    }

    /// The name of each wildcard in order, if it has one.
    pub fn names(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Wildcard { name, .. } => Some(name.as_deref()),
            Piece::Text(_) => None,
        })
    }

    /// Whether two wildcards share a segment, or both span segments.
    pub fn may_divide_in_several_ways(&self) -> bool {
        let segments =
            self.0.split(|piece| matches!(piece, Piece::Text(text) if text.contains('/')));
        let is_wildcard = |piece: &&Piece| matches!(piece, Piece::Wildcard { .. });
        let spanning = self
            .0
            .iter()
            .filter(|piece| matches!(piece, Piece::Wildcard { spans_segments: true, .. }));
        spanning.count() > 1
            || segments.into_iter().any(|segment| segment.iter().filter(is_wildcard).count() > 1)
    }

    /// Returns a regular expression with a group for each wildcard. If `may_be_no_segment` is set,
    /// `a/**` also matches `a`, and `**/b` also matches `b`.
    pub fn expression(&self, may_be_no_segment: bool) -> String {
        let (mut expression, mut owes_slash) = (String::new(), false);
        for (index, piece) in self.0.iter().enumerate() {
            let begins_segment = index == 0 || expression.ends_with('/');
            let is_segments = may_be_no_segment && *piece == ANY_SEGMENTS && begins_segment;
            match (piece, self.0.get(index + 1)) {
                (Piece::Text(text), _) => {
                    expression +=
                        &regex::escape(&text[usize::from(std::mem::take(&mut owes_slash))..])
                }
                (_, Some(Piece::Text(next))) if is_segments && next.starts_with('/') => {
                    expression += "(?:(.*)/)?";
                    owes_slash = true;
                }
                (_, None) if is_segments && expression.len() > 1 => {
                    expression.pop();
                    expression += "(?:/(.*))?";
                }
                (Piece::Wildcard { name, spans_segments }, _) => {
                    expression += match (spans_segments, name) {
                        (false, Some(_)) => "([^/]+)",
                        (false, None) => "([^/]*)",
                        (true, Some(_)) => "(.+?)",
                        (true, None) => "(.*)",
                    }
                }
            }
        }
        expression
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_within_or_across_segments() {
        for (glob, matching, others) in [
            ("/a/*", &["/a/", "/a/b"][..], &["/a", "/a/b/c"][..]),
            ("/a/**", &["/a", "/a/", "/a/b/c"], &["/ab"]),
            ("/**", &["/", "/a/b"], &[""]),
            ("**/feed/**", &["feed", "a/b/feed", "feed/rss"], &["feeds", "afeed"]),
            ("/a/**/{x}.js", &["/a/b.js", "/a/b/c/d.js"], &["/a/.js", "/a/bxjs"]),
            ("/v2/{*repo}/blobs/{id}", &["/v2/a/b/blobs/c"], &["/v2/blobs/c", "/v2/a/blobs/c/d"]),
        ] {
            let regex =
                Regex::new(&format!("^{}$", Glob::parse(glob).unwrap().expression(true))).unwrap();
            assert!(matching.iter().all(|path| regex.is_match(path)), "{glob}");
            assert!(!others.iter().any(|path| regex.is_match(path)), "{glob}");
        }
    }
}
