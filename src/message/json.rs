//! Finds keys in JSON, allowing for every way in which a service might read it.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in order, repeated names included.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The names in a JSON pointer.
pub fn pointer_steps(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
}

/// Every string, number or null at `pointer`, in which `*` stands for each element of an array.
///
/// Names match in any letter case and any number of times, since parsers differ on both.
pub fn json_values(json: &[u8], pointer: &str) -> serde_json::Result<Vec<Option<String>>> {
    let mut found: Vec<&RawValue> = vec![serde_json::from_slice(json)?];
    for step in pointer_steps(pointer) {
        let mut next = Vec::new();
        for value in found.iter().map(|value| value.get()) {
            if value.starts_with('[') {
                let elements =
                    serde_json::from_str::<Vec<&RawValue>>(value)?.into_iter().enumerate();
                next.extend(
                    elements
                        .filter(|(index, _)| step == "*" || step.parse() == Ok(*index))
                        .map(|element| element.1),
                );
            } else {
                let members = serde_json::from_str::<Members>(value)?.0.into_iter();
                next.extend(
                    members
                        .filter(|(name, _)| name.eq_ignore_ascii_case(&step))
                        .map(|member| member.1),
                );
            }
        }
        found = next;
    }
    let text_of = |value: &str| match value.as_bytes()[0] {
        b'"' => serde_json::from_str(value),
        b'-' | b'0'..=b'9' => Ok(Some(value.into())),
        b'n' => Ok(None),
        _ => Err(Error::custom("the value is neither a string nor a number")),
    };
    found.iter().map(|value| text_of(value.get())).collect()
}
