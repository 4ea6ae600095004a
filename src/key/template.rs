//! A key that is made of parts, such as `{owner}/{repo}`.

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

/// A key with more ways to divide it than this is not divided.
const MAX_DIVISIONS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyTemplate {
    /// The text before each name, and that name.
    pub parts: Vec<(String, String)>,
    pub end: String,
}

impl KeyTemplate {
    pub fn of_name(name: &str) -> Self {
        Self { parts: vec![(String::new(), name.into())], end: String::new() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(_, name)| &**name)
    }

    /// Returns `None` if the key is more than one value.
    pub fn only_name(&self) -> Option<&str> {
        match &self.parts[..] {
            [(before, name)] if before.is_empty() && self.end.is_empty() => Some(name),
            _ => None,
        }
    }

    /// Returns the pieces in order, each made by `text` or by `value`. No text is empty.
    pub fn pieces<T>(&self, text: impl Fn(&str) -> T, mut value: impl FnMut(&str) -> T) -> Vec<T> {
        let text = |own: &str| (!own.is_empty()).then(|| text(own));
        let parts = self.parts.iter().flat_map(|(before, name)| [text(before), Some(value(name))]);
        parts.chain([text(&self.end)]).flatten().collect()
    }

    pub fn fill(&self, mut value: impl FnMut(&str) -> String) -> String {
        self.pieces(str::to_owned, &mut value).concat()
    }

    /// Returns one way to make the key from this template. Earlier parts are as long as they can be.
    pub fn divide<'a>(&self, key: &'a str) -> Option<Vec<&'a str>> {
        let (mut rest, mut values) = (key.strip_suffix(&self.end)?, Vec::new());
        for (before, _) in self.parts[1..].iter().rev() {
            let (start, value) = rest.rsplit_once(before)?;
            values.insert(0, value);
            rest = start;
        }
        values.insert(0, rest.strip_prefix(&self.parts[0].0)?);
        values.iter().all(|value| !value.is_empty()).then_some(values)
    }

    /// Returns each text that part `index` may have been in this key, in any letter case, or
    /// `None` if there are too many.
    pub fn values_in<'a>(&self, key: &'a str, index: usize) -> Option<SmallVec<[&'a str; 2]>> {
        let places = |text: &str| -> Vec<usize> {
            let is_at = |start: &usize| {
                key.get(*start..start + text.len())
                    .is_some_and(|own| own.eq_ignore_ascii_case(text))
            };
            (0..=key.len()).filter(is_at).collect()
        };
        let (before, next) = (&self.parts[index].0, self.parts.get(index + 1));
        let after = next.map_or(&self.end, |(text, _)| text);
        let (mut starts, mut ends) = (places(before), places(after));
        starts.retain(|start| index > 0 || *start == 0);
        ends.retain(|end| next.is_some() || end + after.len() == key.len());
        let values = starts.iter().flat_map(|start| {
            ends.iter().filter_map(move |end| key.get(start + before.len()..*end))
        });
        Some(values.take(MAX_DIVISIONS + 1).collect::<SmallVec<_>>())
            .filter(|values| values.len() <= MAX_DIVISIONS)
    }
}

impl FromStr for KeyTemplate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            parts.push((before.to_owned(), name.trim_start_matches('*').to_owned()));
            rest = after;
        }
        let is_valid = text.matches(['{', '}']).count() == parts.len() * 2
            && !parts.is_empty()
            && parts.iter().all(|(_, name)| !name.is_empty());
        is_valid.then(|| Self { parts, end: rest.into() }).ok_or_else(|| {
            format!("{text:?} must name its parts in braces, as in \"{{owner}}/{{repo}}\"")
        })
    }
}

impl fmt::Display for KeyTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.fill(|name| format!("{{{name}}}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_is_among_those_that_its_key_divides_into() {
        let mut random = fastrand::Rng::with_seed(1);
        for text in ["{a}", "{a}/{b}", "x/{a}-{b}/", "{a}{b}", "{a}/x/{b}/{c}"] {
            let template: KeyTemplate = text.parse().unwrap();
            assert_eq!(template.to_string(), text);
            for _ in 0..500 {
                let mut values = Vec::new();
                let key = template.fill(|_| {
                    let letters = (0..random.usize(..4))
                        .map(|_| random.choice(['x', '/', '-', 'é']).unwrap());
                    values.push_mut(letters.collect::<String>()).clone()
                });
                for (index, value) in values.iter().enumerate() {
                    assert!(
                        template.values_in(&key, index).is_none_or(|own| own.contains(&&**value)),
                        "{key}"
                    );
                }
            }
        }
        assert_eq!(
            "{a}/{b}".parse::<KeyTemplate>().unwrap().values_in("ann/app", 1).unwrap()[..],
            ["app"]
        );
        assert!(["a", "{a", "{}", "{a}}"].iter().all(|bad| bad.parse::<KeyTemplate>().is_err()));
    }
}
