//! Takes the key out of a longer text, such as a path or a line.

use std::str::FromStr;

use regex::Regex;

#[derive(Clone, Debug)]
pub struct Extract(Regex);

impl Extract {
    /// Returns the first group that took part in the match, or else the whole match.
    pub fn key<'a>(&self, text: &'a str) -> Option<&'a str> {
        let groups = self.0.captures(text)?;
        let key = groups.iter().skip(1).flatten().next().or(groups.get(0))?;
        Some(key.as_str()).filter(|key| !key.is_empty())
    }
}

impl FromStr for Extract {
    type Err = regex::Error;

    fn from_str(pattern: &str) -> Result<Self, regex::Error> {
        Regex::new(pattern).map(Self)
    }
}

impl PartialEq for Extract {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
