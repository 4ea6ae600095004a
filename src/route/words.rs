//! Tells the keys that are spelled with common words, as routes and hand-made redirects are.

use std::sync::LazyLock;

use foldhash::HashSet;
use smallvec::SmallVec;

const MAX_WORDS: usize = 3;
const MAX_WORD_BYTES: usize = 20;

static WORDS: LazyLock<HashSet<&[u8]>> =
    LazyLock::new(|| include_str!("words.txt").split_whitespace().map(str::as_bytes).collect());

/// Whether the key is up to three words, joined or separated, and perhaps a version: `oauth2`.
pub fn is_made_of_words(key: &str) -> bool {
    let stem = key.strip_suffix(|last: char| last.is_ascii_digit());
    let stem = stem.map_or(key, |stem| stem.strip_suffix(['v', 'V']).unwrap_or(stem));
    if stem.len() > MAX_WORDS * (MAX_WORD_BYTES + 1)
        || stem.bytes().any(|byte| byte.is_ascii_digit() || !byte.is_ascii())
    {
        return false;
    }
    let mut letters = SmallVec::<[u8; 64]>::from_slice(stem.as_bytes());
    letters.make_ascii_lowercase();
    key.contains(char::is_alphabetic) && splits_into_words(&letters, MAX_WORDS)
}

fn splits_into_words(text: &[u8], most: usize) -> bool {
    let Some(start) = text.iter().position(u8::is_ascii_alphabetic) else { return true };
    let text = &text[start..];
    let run = text.iter().take(MAX_WORD_BYTES).take_while(|byte| byte.is_ascii_alphabetic());
    most > 0
        && (1..=run.count()).rev().any(|length| {
            let (word, rest) = text.split_at(length);
            WORDS.contains(word)
                && (splits_into_words(rest, most - 1)
                    || rest
                        .strip_prefix(b"s")
                        .is_some_and(|rest| splits_into_words(rest, most - 1)))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_are_words_and_random_keys_seldom_are() {
        for key in [
            "me",
            "wp-admin",
            "wp-json",
            "old-headline",
            "Sign_Up",
            "myaccount",
            "webhooks",
            "oauth2",
            "v1",
            ".well-known",
            "robots.txt",
        ] {
            assert!(is_made_of_words(key), "{key}");
        }
        for key in ["7", "-", "user42", "my-very-old-headline", "héllo"] {
            assert!(!is_made_of_words(key), "{key}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let keys = (0..10_000).map(|_| (0..8).map(|_| random.lowercase()).collect::<String>());
        assert!(keys.filter(|key| is_made_of_words(key)).count() < 20);
    }
}
