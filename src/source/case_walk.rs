//! Finds a key in any letter case through an index that is in byte order.
//!
//! It tries both cases of each letter in turn, and drops the prefixes that no stored key has.

/// With more live spellings than this, the key counts as found.
const MAX_SPELLINGS: usize = 64;

pub(super) struct CaseWalk<'a> {
    /// The spellings of the key so far that may begin a stored key.
    pub prefixes: Vec<String>,
    rest: std::str::Chars<'a>,
}

impl<'a> CaseWalk<'a> {
    pub fn new(key: &'a str) -> Self {
        Self { prefixes: vec![String::new()], rest: key.chars() }
    }

    /// Extends the prefixes by this many letters. The caller then drops those that are not stored.
    /// Returns false if they are whole, or none is left.
    pub fn advance(&mut self, mut letters: usize) -> bool {
        if self.prefixes.is_empty() || self.rest.as_str().is_empty() || self.is_too_wide() {
            return false;
        }
        for next in self.rest.by_ref() {
            let (lower, upper) = (next.to_ascii_lowercase(), next.to_ascii_uppercase());
            let others = self.prefixes.iter().filter(|_| lower != upper);
            let others: Vec<_> = others.map(|prefix| format!("{prefix}{upper}")).collect();
            self.prefixes.iter_mut().for_each(|prefix| prefix.push(lower));
            self.prefixes.extend(others);
            letters -= usize::from(lower != upper);
            if letters == 0 {
                break;
            }
        }
        true
    }

    pub fn is_too_wide(&self) -> bool {
        self.prefixes.len() > MAX_SPELLINGS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_ends_at_exactly_the_stored_spellings() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || {
            (0..4).map(|_| random.choice(['a', 'A', 'b', 'B', '7']).unwrap()).collect::<String>()
        };
        for letters in (1..4).cycle().take(300) {
            let (stored, key): (Vec<_>, _) = ((0..40).map(|_| word()).collect(), word());
            let mut walk = CaseWalk::new(&key);
            while walk.advance(letters) {
                walk.prefixes.retain(|prefix| stored.iter().any(|own| own.starts_with(prefix)));
            }
            assert!(
                stored
                    .iter()
                    .all(|own| own.eq_ignore_ascii_case(&key) == walk.prefixes.contains(own))
            );
        }
    }
}
