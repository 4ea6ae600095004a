//! Makes a route's keys from the placeholders of its pattern.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::pattern::{Pattern, Slot, Values};
use crate::key::{KeyTemplate, PlainKey, Syntax, decode};
use crate::message::{Request, values};

const HOST: &str = "host";
/// With one of these, the service may take the request for another host's.
const OTHER_HOST_HEADERS: [&str; 2] = ["x-forwarded-host", "x-original-host"];

/// The first template gives the key. The others give keys under which the service may find it too.
#[derive(Clone, Debug)]
pub struct TargetKey {
    templates: Vec<KeyTemplate>,
    /// Whether the pattern's only slot is the whole key.
    is_simple: bool,
}

pub(super) struct Keys<'a> {
    pub key: PlainKey<'a>,
    pub aliases: Vec<String>,
    /// The length of the key without its last placeholder, if it has several.
    pub parent_length: Option<usize>,
}

impl TargetKey {
    /// Without templates, the key is `{key}`, or else all placeholders with slashes between them.
    pub fn new(pattern: &Pattern, mut templates: Vec<KeyTemplate>) -> Result<Self, String> {
        let names: Vec<_> = pattern.names().collect();
        if names.is_empty() && templates.is_empty() {
            return Err("path must contain {key}, as in /users/{key}".into());
        }
        if templates.is_empty() {
            let joined = if names.contains(&"key") { "key".into() } else { names.join("}/{") };
            templates.push(format!("{{{joined}}}").parse()?);
        }
        let is_unknown = |name: &&str| *name != HOST && !names.contains(name);
        if let Some(name) = templates.iter().flat_map(KeyTemplate::names).find(is_unknown) {
            return Err(format!("key: the path has no {{{name}}}"));
        }
        let is_simple = matches!((&templates[..], pattern.slots()), ([key], [slot]) if slot.name().is_some_and(|name| key.only_name() == Some(name)));
        Ok(Self { templates, is_simple })
    }

    pub fn template(&self) -> &KeyTemplate {
        &self.templates[0]
    }

    pub(super) fn holds(&self, slot: &Slot) -> bool {
        self.template().names().any(|name| slot.name() == Some(name))
    }

    /// The key that any spelling of the target may mean.
    pub(super) fn text(&self, pattern: &Pattern, request: &Request, sent: &Values) -> String {
        self.template().fill(|name| {
            match pattern.slots().iter().position(|slot| slot.name() == Some(name)) {
                Some(index) => percent_decode_str(sent[index]).decode_utf8_lossy().into(),
                None => host_of(request).unwrap_or_default(),
            }
        })
    }

    /// Returns `None` unless every part of the target is plain, also outside the key.
    pub(super) fn read<'a>(
        &self,
        pattern: &Pattern,
        syntax: &Syntax,
        request: &Request<'a>,
        sent: &Values<'a>,
    ) -> Option<Keys<'a>> {
        let slots = pattern.slots();
        if self.is_simple {
            let key = syntax.read(sent[0], slots[0].position())?;
            return Some(Keys { key, aliases: Vec::new(), parent_length: None });
        }
        if let Some(other) = pattern.other_values(request, sent)
            && self.text(pattern, request, &other) != self.text(pattern, request, sent)
        {
            return None;
        }
        let mut parts: Vec<(&str, Cow<str>, Cow<str>)> = Vec::new();
        for (slot, raw) in slots.iter().zip(sent.iter().copied()) {
            let inner =
                if slot.name().is_some() { raw } else { raw.strip_suffix('/').unwrap_or(raw) };
            let text = if inner.is_empty() && slot.name().is_none() {
                inner.into()
            } else {
                decode(inner, slot.position())?
            };
            // An escaped slash could move what follows it into another placeholder.
            if sent.len() > 1 + usize::from(slots.contains(&Slot::LastSlash))
                && text.matches('/').count() > raw.matches('/').count()
            {
                return None;
            }
            parts.extend(slot.name().map(|name| (name, raw.into(), text)));
        }
        if self.templates.iter().flat_map(KeyTemplate::names).any(|name| name == HOST) {
            let host = Cow::from(host_of(request)?);
            parts.push((HOST, host.clone(), host));
        }
        let part =
            |name: &str| parts.iter().find(|part| part.0 == name).expect("`new` checked the names");
        let mut texts =
            self.templates.iter().map(|template| template.fill(|name| part(name).2.to_string()));
        let (template, text) = (self.template(), texts.next()?);
        let last = template.names().skip(1).last();
        let parent_length = last.map(|name| text.len() - template.end.len() - part(name).2.len());
        let raw = template.fill(|name| part(name).1.to_string());
        Some(Keys {
            key: syntax.accept(raw.into(), text.into())?,
            aliases: texts.collect(),
            parent_length,
        })
    }
}

/// Returns the name without its port, or `None` if it is in doubt.
fn host_of(request: &Request) -> Option<String> {
    let name_in = |value: &[u8]| {
        let authority = http::uri::Authority::try_from(value).ok()?;
        Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
    };
    let host = name_in(request.header(HOST)?)?;
    let mut others =
        [HOST].iter().chain(&OTHER_HOST_HEADERS).flat_map(|name| values(request.headers, name));
    let has_forwarded_host = values(request.headers, "forwarded")
        .any(|value| memchr::memmem::find(&value.to_ascii_lowercase(), b"host=").is_some());
    (!has_forwarded_host && others.all(|other| name_in(other).as_ref() == Some(&host)))
        .then_some(host)
}
