//! Finds keys in JSON, allowing for every way in which a service might read it.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON pointer, in which `*` stands for each element of an array.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Pointer(Vec<String>);

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let steps =
            text.strip_prefix('/').ok_or(format!("write the field as a JSON pointer: /{text}"))?;
        Ok(Self(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }
}

impl Pointer {
    pub fn steps(&self) -> &[String] {
        &self.0
    }

    /// Passes every string, number or null that it leads to.
    ///
    /// Names match in any letter case and any number of times, since parsers differ on both.
    pub fn find<'a>(
        &self,
        json: &'a str,
        mut take: impl FnMut(Option<Cow<'a, str>>),
    ) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(json);
        Search { steps: &self.0, take: &mut take }.deserialize(&mut parser)?;
        parser.end()
    }

    /// The value, if the document has no other member on the way to it.
    pub fn only_value<'a>(&self, json: &'a str) -> Option<&'a RawValue> {
        self.0.iter().try_fold(serde_json::from_str(json).ok()?, |object: &RawValue, step| {
            let mut parser = serde_json::Deserializer::from_str(object.get());
            parser.deserialize_map(OnlyMember(step)).ok()
        })
    }
}

/// Borrows from the document, unless it has an escape.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Search<'s, F> {
    steps: &'s [String],
    take: &'s mut F,
}

impl<F> Search<'_, F> {
    fn deeper(&mut self) -> Search<'_, F> {
        Search { steps: &self.steps[1..], take: self.take }
    }
}

impl<'de, F: FnMut(Option<Cow<'de, str>>)> DeserializeSeed<'de> for Search<'_, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if !self.steps.is_empty() {
            return deserializer.deserialize_any(self);
        }
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        (self.take)(match raw.as_bytes()[0] {
            b'"' => Some(serde_json::from_str::<Text>(raw).map_err(Error::custom)?.0),
            b'-' | b'0'..=b'9' => Some(raw.into()),
            b'n' => None,
            _ => return Err(Error::custom("the value is neither a string nor a number")),
        });
        Ok(())
    }
}

impl<'de, F: FnMut(Option<Cow<'de, str>>)> Visitor<'de> for Search<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = members.next_key()? {
            match name.eq_ignore_ascii_case(&self.steps[0]) {
                true => members.next_value_seed(self.deeper())?,
                false => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        for index in 0usize.. {
            let element = match self.steps[0] == "*" || self.steps[0].parse() == Ok(index) {
                true => elements.next_element_seed(self.deeper())?,
                false => elements.next_element::<IgnoredAny>()?.map(drop),
            };
            if element.is_none() {
                break;
            }
        }
        Ok(())
    }
}

struct OnlyMember<'s>(&'s str);

impl<'de> Visitor<'de> for OnlyMember<'_> {
    type Value = &'de RawValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        match (members.next_entry()?, members.next_key::<IgnoredAny>()?) {
            (Some((Text(name), value)), None) if name == self.0 => Ok(value),
            _ => Err(Error::custom("it has another member")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_leads_through_arrays_escapes_and_repeated_names() {
        let pointer = Pointer::try_from("/a~1b/*/n".to_owned()).unwrap();
        let find = |json| {
            let mut values = Vec::new();
            pointer
                .find(json, |value| values.push(value.unwrap_or("-".into())))
                .ok()
                .map(|()| values.join(" "))
        };
        let json = r#"{"x": [[]], "a\/b": [{"n": "\u0061", "N": 1e2}, {}, {"n": null}]}"#;
        assert_eq!(find(json).unwrap(), "a 1e2 -");
        for odd in [r#"{"a/b": [{"n": {}}]}"#, r#"{"a/b": 7}"#, r#"{"a/b": []} x"#] {
            assert_eq!(find(odd), None, "{odd}");
        }
    }
}
