//! A header value or body, with gaps for what the service repeats from the request.

use memchr::memmem;

use super::Case;

#[derive(Clone, Debug, Default)]
pub(super) struct Text(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Fixed(Vec<u8>),
    Echo(Echo),
}

#[derive(Clone, Debug)]
enum Echo {
    RawKey,
    Key,
    LowerKey,
    UpperKey,
    RequestId(String),
}

impl Echo {
    fn source<'a>(&self, case: &Case<'a>) -> &'a [u8] {
        match self {
            Self::RawKey => case.plain.key.raw.as_bytes(),
            Self::Key | Self::LowerKey | Self::UpperKey => case.plain.key.text.as_bytes(),
            Self::RequestId(name) => {
                let id = case.request_ids().find(|id| id.name.eq_ignore_ascii_case(name));
                id.map_or(&[], |header| header.value)
            }
        }
    }

    fn render(&self, case: &Case, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.source(case));
        match self {
            Self::LowerKey => out[start..].make_ascii_lowercase(),
            Self::UpperKey => out[start..].make_ascii_uppercase(),
            _ => {}
        }
    }
}

impl Text {
    /// Guesses from one answer. A wrong guess fails on the next key and is never confirmed.
    pub fn infer(bytes: &[u8], case: &Case) -> Self {
        let ids = case.request_ids().map(|header| Echo::RequestId(header.name.into()));
        let echoes = ids.chain([Echo::RawKey, Echo::Key, Echo::LowerKey, Echo::UpperKey]);
        echoes.fold(Self(vec![Part::Fixed(bytes.into())]), |text, echo| {
            let mut needle = Vec::new();
            echo.render(case, &mut needle);
            text.with_gaps(&needle, &echo)
        })
    }

    /// Text that the operator wrote, in which `{key}` stands for the key.
    pub fn written(text: &str) -> Self {
        Self::cut(text.as_bytes(), memmem::find_iter(text.as_bytes(), "{key}"), 5, &Echo::Key)
    }

    fn with_gaps(self, needle: &[u8], echo: &Echo) -> Self {
        let parts = self.0.into_iter().flat_map(|part| match part {
            Part::Fixed(bytes) => {
                Self::cut(&bytes, occurrences(&bytes, needle), needle.len(), echo).0
            }
            echo => vec![echo],
        });
        Self(parts.collect())
    }

    fn cut(bytes: &[u8], gaps: impl Iterator<Item = usize>, width: usize, echo: &Echo) -> Self {
        let mut parts = Vec::new();
        let mut done = 0;
        for gap in gaps {
            parts.extend([Part::Fixed(bytes[done..gap].into()), Part::Echo(echo.clone())]);
            done = gap + width;
        }
        parts.push(Part::Fixed(bytes[done..].into()));
        Self(parts)
    }

    pub fn echoes_key(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Fixed(_) | Part::Echo(Echo::RequestId(_))))
    }

    pub fn fixed_parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(|part| match part {
            Part::Fixed(bytes) => Some(bytes.as_slice()),
            Part::Echo(_) => None,
        })
    }

    pub fn length(&self, case: &Case) -> usize {
        let lengths = self.0.iter().map(|part| match part {
            Part::Fixed(bytes) => bytes.len(),
            Part::Echo(echo) => echo.source(case).len(),
        });
        lengths.sum()
    }

    pub fn render(&self, case: &Case, out: &mut Vec<u8>) {
        for part in &self.0 {
            match part {
                Part::Fixed(bytes) => out.extend_from_slice(bytes),
                Part::Echo(echo) => echo.render(case, out),
            }
        }
    }

    pub fn rendered(&self, case: &Case) -> Vec<u8> {
        let mut out = Vec::new();
        self.render(case, &mut out);
        out
    }
}

/// Where `needle` stands in `bytes`. A short one counts only as a whole word.
pub(super) fn occurrences<'a>(bytes: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = usize> {
    memmem::find_iter(bytes, needle).filter(move |start| {
        let neighbours = [bytes[..*start].last(), bytes.get(start + needle.len())];
        needle.len() >= 6 || !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
    })
}
