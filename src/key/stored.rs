//! A key as a source holds it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredKey<'a> {
    Text(&'a str),
    /// In decimal, as the source would print it.
    Number(&'a str),
}

impl<'a> StoredKey<'a> {
    pub fn new(text: &'a str, is_number: bool) -> Self {
        if is_number { Self::Number(text) } else { Self::Text(text) }
    }

    pub fn text(self) -> &'a str {
        let (Self::Text(text) | Self::Number(text)) = self;
        text
    }
}
