//! A request as a set of features: its method, address, headers, cookies and parameters.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use smallvec::SmallVec;

use super::names::{Kind, Meaning, NameRules, Role, Topic};
use crate::message::{Header, Request, list_items};

/// A request with more features is forwarded.
const MAX_FEATURES: usize = 200;
const METHOD: Meaning = Meaning { role: Role::Negotiation, id: 1, topic: Topic::Other };
const NAMED_PART: Meaning = Meaning { role: Role::Negotiation, id: 3, topic: Topic::Site };
const OTHER_PART: Meaning = Meaning { role: Role::Inert, id: 4, topic: Topic::Other };
const ADDRESS: Meaning = Meaning { role: Role::Inert, id: 2, topic: Topic::Address };

#[derive(Clone, Copy, Debug)]
pub struct Feature<'a> {
    pub kind: Kind,
    pub role: Role,
    pub topic: Topic,
    /// Identifies the name. Each repetition of a name has an id of its own, as their order matters.
    pub id: u64,
    pub name: &'a [u8],
    pub value: Value<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Sent(&'a [u8]),
    V4([u8; 4]),
    V6([u8; 16]),
}

impl Deref for Value<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Sent(bytes) => bytes,
            Self::V4(octets) => octets,
            Self::V6(octets) => octets,
        }
    }
}

impl Feature<'_> {
    pub fn is_header(&self, name: &str) -> bool {
        self.kind == Kind::Header && self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    /// The last address in the value that is on the internet. Proxies add theirs at the end, and
    /// whatever comes before the client's own may be made up.
    pub fn public_address(&self) -> Option<IpAddr> {
        let parse = |word: &[u8]| {
            let word = str::from_utf8(word).ok()?;
            let with_port = word.parse::<SocketAddr>().map(|address| address.ip());
            with_port.or_else(|_| word.trim_matches(['[', ']']).parse()).ok()
        };
        match self.value {
            _ if self.topic != Topic::Address => None,
            Value::V4(octets) => Some(octets.into()).filter(is_public),
            Value::V6(octets) => Some(octets.into()).filter(is_public),
            Value::Sent(line) => {
                line.rsplit(|byte| b",;=\" ".contains(byte)).filter_map(parse).find(is_public)
            }
        }
    }

    /// A cookie or parameter without a value may itself be a secret, so its name is not shown.
    pub fn shown_name(&self) -> String {
        const MAX_SHOWN_BYTES: usize = 64;
        match self.kind != Kind::Header && self.value.is_empty() {
            true => "(no value)".into(),
            false => {
                String::from_utf8_lossy(&self.name[..self.name.len().min(MAX_SHOWN_BYTES)]).into()
            }
        }
    }
}

fn is_public(address: &IpAddr) -> bool {
    let is_local = match address.to_canonical() {
        IpAddr::V4(address) => address.is_private() || address.is_link_local(),
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    !is_local && !address.to_canonical().is_loopback() && !address.is_unspecified()
}

#[derive(Debug)]
pub struct Features<'a> {
    list: Vec<Feature<'a>>,
    /// Has a bit for each id so far, which spares most names the search for a repetition.
    seen: u128,
}

impl<'a> Deref for Features<'a> {
    type Target = [Feature<'a>];

    fn deref(&self) -> &[Feature<'a>] {
        &self.list
    }
}

impl<'a> Features<'a> {
    /// `is_own_param` names the parameters that belong to the route's pattern.
    pub fn of(
        request: &Request<'a>,
        rules: &NameRules,
        is_own_param: impl Fn(&str) -> bool,
    ) -> Self {
        let mut features = Self { list: Vec::with_capacity(request.headers.len() + 2), seen: 0 };
        let address = match request.client {
            IpAddr::V4(address) => Value::V4(address.octets()),
            IpAddr::V6(address) => Value::V6(address.octets()),
        };
        features.push(Kind::Header, METHOD, b"(method)", Value::Sent(request.method.as_bytes()));
        features.push(Kind::Header, ADDRESS, b"(client address)", address);
        request.headers.iter().for_each(|header| features.add_header(header, request, rules));

        let mut own = SmallVec::<[&str; 4]>::new();
        for (name, value) in request.params() {
            if is_own_param(name) && !own.contains(&name) {
                own.push(name);
                continue;
            }
            let (mut meaning, value) =
                (rules.meaning(Kind::Param, name.as_bytes()), value.unwrap_or_default());
            // Some services split on `;`, and would find another parameter inside this one.
            if is_own_param(name) || [name, value].iter().any(|text| text.contains([';', '#'])) {
                meaning.role = Role::Rewriting;
            }
            features.push(Kind::Param, meaning, name.as_bytes(), Value::Sent(value.as_bytes()));
        }
        features
    }

    /// Adds a part of the target that is outside the key. One that `is_named` may have its own
    /// permissions, as a repository does.
    pub(super) fn add_part_of_path(&mut self, value: &'a str, is_named: bool) {
        let meaning = if is_named { NAMED_PART } else { OTHER_PART };
        self.push(Kind::Header, meaning, b"(path)", Value::Sent(value.as_bytes()));
    }

    fn add_header(&mut self, header: &Header<'a>, request: &Request, rules: &NameRules) {
        let (name, mut meaning) =
            (header.name.as_bytes(), rules.meaning(Kind::Header, header.name.as_bytes()));
        match meaning.role {
            Role::Framing if is_harmless_framing(header, request) => return,
            Role::Framing => meaning.role = Role::Rewriting,
            Role::Credential if name.eq_ignore_ascii_case(b"cookie") => {
                return self.add_cookies(header.value, rules);
            }
            _ if meaning.topic == Topic::Address && name.eq_ignore_ascii_case(b"forwarded") => {
                self.add_forwarded_origin(header, meaning)
            }
            _ => {}
        }
        self.push(Kind::Header, meaning, name, Value::Sent(header.value));
    }

    fn add_cookies(&mut self, line: &'a [u8], rules: &NameRules) {
        let cookies = line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        for cookie in cookies.filter(|cookie| !cookie.is_empty()) {
            let (name, value) = match memchr::memchr(b'=', cookie) {
                Some(equals) => (&cookie[..equals], &cookie[equals + 1..]),
                None => (cookie, &[][..]),
            };
            self.push(Kind::Cookie, rules.meaning(Kind::Cookie, name), name, Value::Sent(value));
        }
    }

    /// Beside addresses, `Forwarded` holds the host and scheme, which select an answer.
    fn add_forwarded_origin(&mut self, header: &Header<'a>, meaning: Meaning) {
        let origin = Meaning { role: Role::Negotiation, id: !meaning.id, topic: Topic::Site };
        for pair in header.value.split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii) {
            let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
            if !name.eq_ignore_ascii_case(b"for") && !name.eq_ignore_ascii_case(b"by") {
                self.push(Kind::Header, origin, header.name.as_bytes(), Value::Sent(pair));
            }
        }
    }

    fn push(&mut self, kind: Kind, meaning: Meaning, name: &'a [u8], value: Value<'a>) {
        let Meaning { role, mut id, topic } = meaning;
        if let Some(last) = self.list.get_mut(MAX_FEATURES - 1) {
            last.role = Role::Rewriting;
            return;
        }
        let bit = 1 << (id % 128);
        for earlier in if self.seen & bit == 0 { &[][..] } else { &self.list } {
            if earlier.id == id {
                id = id.rotate_left(1).wrapping_add(0x9e37_79b9_7f4a_7c15);
            }
        }
        self.seen |= bit;
        self.list.push(Feature { kind, role, topic, id, name, value });
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.iter().any(|feature| feature.role == role)
    }
}

/// Whether the header neither reaches the service nor changes what does.
fn is_harmless_framing(header: &Header, request: &Request) -> bool {
    let is_one_of = |text: &[u8], words: &[&str]| {
        words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
    };
    let is_named = |names: &[&str]| is_one_of(header.name.as_bytes(), names);
    if is_named(&["connection"]) {
        let options = ["keep-alive", "close", "upgrade", "te", "http2-settings"];
        list_items(header.value).all(|option| is_one_of(option, &options))
    } else if is_named(&["content-length"]) {
        header.value == b"0" || request.method == "POST"
    } else if is_named(&["upgrade"]) {
        // Java's client offers this by default, and the proxy never passes it on.
        header.value == b"h2c"
    } else {
        is_named(&["keep-alive", "proxy-connection", "te", "http2-settings"])
    }
}
