//! What the name of a header, cookie or parameter says about its effect on an answer.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::bytes::{Regex, RegexBuilder};

const MAX_NAMES_FROM_VARY: usize = 256;
/// These headers say where a request ends or what its connection becomes.
const FRAMING: [&str; 6] =
    ["host", "connection", "content-length", "transfer-encoding", "upgrade", "expect"];
const SECRET_WORDS: &str =
    "*auth* *cookie* *token* *key* *secret* *sess* *sig* *user* *pass* *jwt* *otp* *cert* *cred*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Header,
    Cookie,
    Param,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is known to leave answers alone, which the service must still show.
    Inert,
    /// The operator calls it inert for the absent answer, whatever `Vary` says.
    Ignored,
    /// It asks for a 304, and is inert for an absent answer.
    Condition,
    /// Each value may select another answer.
    Negotiation,
    /// An unlisted header. It takes much evidence to show that it is inert.
    Unknown,
    /// An unlisted parameter, which may select something else than the key does.
    Selector,
    /// It identifies a user, and can be revoked at any moment.
    Credential,
    /// It may turn the request into another one, so the request is forwarded.
    Rewriting,
    /// It concerns the connection or the body's length. The value decides what that means.
    Framing,
}

/// What a feature tells about where a request comes from or goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Where the client is.
    Address,
    /// The host, scheme or prefix that the client asked for. One such header may overrule another.
    Site,
    Other,
}

/// What is known of one name.
#[derive(Clone, Copy, Debug)]
pub(super) struct Meaning {
    pub role: Role,
    /// Differs between names, and is the same in every process.
    pub id: u64,
    pub topic: Topic,
}

/// The names under one heading of `names.txt`.
fn listed(heading: &'static str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("names.txt").lines().skip_while(move |line| *line != heading).skip(1);
    lines
        .take_while(|line| !line.starts_with('['))
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
}

/// Matches whole names in any letter case. `*` stands for any run of characters.
fn any_of<'a>(globs: impl Iterator<Item = &'a str>) -> Result<Regex, regex::Error> {
    let patterns: Vec<_> = globs.map(|glob| regex::escape(glob).replace(r"\*", ".*")).collect();
    RegexBuilder::new(&format!("^(?:{})$", patterns.join("|"))).case_insensitive(true).build()
}

pub(super) fn id_of(kind: Kind, name: &[u8]) -> u64 {
    seahash::hash(name).wrapping_add(kind as u64)
}

/// A short name without its letter case, in a form that is quick to hash and to compare.
#[derive(PartialEq, Eq, Hash)]
struct ShortName([u128; 3]);

impl ShortName {
    fn of(name: &[u8]) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        bytes.get_mut(..name.len())?.copy_from_slice(name);
        bytes.make_ascii_lowercase();
        Some(Self(std::array::from_fn(|index| u128::from_ne_bytes(bytes.as_chunks().0[index]))))
    }
}

/// The built-in names of one kind.
struct Table {
    exact: HashMap<ShortName, Meaning>,
    globs: Vec<(Regex, Role)>,
    unlisted: Role,
}

impl Table {
    fn new(kind: Kind, sections: &[(&'static str, Role)], unlisted: Role) -> Self {
        let (mut exact, mut globs) = (HashMap::default(), Vec::new());
        for &(heading, role) in sections {
            let (patterns, names): (Vec<_>, Vec<_>) =
                listed(heading).partition(|name| name.contains('*'));
            let topic = match heading {
                "[address headers]" => Topic::Address,
                "[site headers]" => Topic::Site,
                _ => Topic::Other,
            };
            for name in names.into_iter().map(str::as_bytes) {
                exact.insert(
                    ShortName::of(name).expect("listed names are short"),
                    Meaning { role, id: id_of(kind, name), topic },
                );
            }
            if !patterns.is_empty() {
                globs.push((any_of(patterns.into_iter()).expect("a short list"), role));
            }
        }
        globs.push((any_of(SECRET_WORDS.split(' ')).expect("a short list"), Role::Credential));
        Self { exact, globs, unlisted }
    }

    fn of(kind: Kind) -> &'static Self {
        static TABLES: LazyLock<[Table; 3]> = LazyLock::new(|| {
            let headers = [
                ("[inert headers]", Role::Inert),
                ("[address headers]", Role::Inert),
                ("[condition headers]", Role::Condition),
                ("[site headers]", Role::Negotiation),
                ("[negotiation headers]", Role::Negotiation),
                ("[rewriting headers]", Role::Rewriting),
                ("[framing headers]", Role::Framing),
            ];
            [
                Table::new(Kind::Header, &headers, Role::Unknown),
                Table::new(Kind::Cookie, &[("[inert cookies]", Role::Inert)], Role::Credential),
                Table::new(Kind::Param, &[("[inert params]", Role::Inert)], Role::Selector),
            ]
        });
        &TABLES[kind as usize]
    }

    fn meaning(&self, kind: Kind, name: &[u8]) -> Meaning {
        ShortName::of(name).and_then(|name| self.exact.get(&name)).copied().unwrap_or_else(|| {
            let glob = self.globs.iter().find(|(glob, _)| glob.is_match(name));
            let role = glob.map_or(self.unlisted, |(_, role)| *role);
            Meaning { role, id: id_of(kind, &name.to_ascii_lowercase()), topic: Topic::Other }
        })
    }
}

/// The built-in names, as one route's settings and its service's `Vary` amend them.
#[derive(Clone, Debug, Default)]
pub struct NameRules {
    /// The last one that matches decides.
    settings: Vec<Setting>,
    /// The ids of the headers that the service has named in `Vary`.
    varying: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Setting {
    kind: Kind,
    names: Regex,
    is_glob: bool,
    role: Role,
}

impl NameRules {
    pub fn assign(&mut self, kind: Kind, glob: &str, role: Role) -> Result<(), String> {
        let is_name = match kind {
            Kind::Header => http::HeaderName::try_from(glob).is_ok(),
            _ => glob.bytes().all(|byte| byte.is_ascii_graphic() && !b"=&;,?#".contains(&byte)),
        };
        if !is_name || glob.is_empty() {
            return Err(format!("{glob:?} can match no name; list each name alone, as it is sent"));
        }
        if kind == Kind::Header && FRAMING.iter().any(|name| glob.eq_ignore_ascii_case(name)) {
            return Err(format!("{glob} is part of HTTP's framing; remove it from the list"));
        }
        let names = any_of([glob].into_iter()).map_err(|error| error.to_string())?;
        self.settings.push(Setting { kind, names, is_glob: glob.contains('*'), role });
        Ok(())
    }

    pub(super) fn meaning(&self, kind: Kind, name: &[u8]) -> Meaning {
        let mut built_in = Table::of(kind).meaning(kind, name);
        // To a service, a cookie or parameter in another letter case is another one.
        if kind != Kind::Header && name.iter().any(u8::is_ascii_uppercase) {
            built_in.id = id_of(kind, name);
        }
        if self.settings.is_empty() && self.varying.is_empty() {
            return built_in;
        }
        // A glob is too blunt to overrule what is known to select an answer.
        let needs_name =
            matches!(built_in.role, Role::Negotiation | Role::Rewriting | Role::Framing);
        let setting = self.settings.iter().rev().find(|setting| {
            setting.kind == kind && !(setting.is_glob && needs_name) && setting.names.is_match(name)
        });
        let role = match (setting, built_in.role) {
            (Some(setting), _) => setting.role,
            (None, Role::Inert | Role::Unknown) if self.varying.contains(&built_in.id) => {
                Role::Negotiation
            }
            (None, role) => role,
        };
        Meaning { role, ..built_in }
    }

    pub(super) fn varies_on(&self, header: &[u8]) -> bool {
        self.varying.contains(&id_of(Kind::Header, &header.to_ascii_lowercase()))
    }

    pub(super) fn is_news(&self, header: &[u8]) -> bool {
        self.varying.len() < MAX_NAMES_FROM_VARY && !self.varies_on(header)
    }

    pub(super) fn varying_on(&self, header: &[u8]) -> Self {
        let mut rules = self.clone();
        rules.varying.push(id_of(Kind::Header, &header.to_ascii_lowercase()));
        rules
    }

    /// Whether a setting calls inert what would otherwise count as a credential.
    pub fn ignores_credential(&self, kind: Kind, name: &str) -> bool {
        let role = |rules: &Self| rules.meaning(kind, name.as_bytes()).role;
        (role(self), role(&Self::default())) == (Role::Ignored, Role::Credential)
    }
}

/// Tells apart the keys for which a web server may have a rule: hidden files, and known extensions.
pub fn kind_of_file(key: &str) -> u64 {
    static FORMATS: LazyLock<HashMap<ShortName, u64>> = LazyLock::new(|| {
        let id = |format: &str| id_of(Kind::Param, format.as_bytes());
        listed("[formats]")
            .filter_map(|format| Some((ShortName::of(format.as_bytes())?, id(format))))
            .collect()
    });
    let Some(dot) = memchr::memrchr(b'.', key.as_bytes()) else { return 0 };
    let format = ShortName::of(&key.as_bytes()[dot + 1..]).and_then(|format| FORMATS.get(&format));
    format.unwrap_or(&0) ^ u64::from(key.starts_with('.') || key.contains("/."))
}

/// What a header of the service's response is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Content,
    /// It tells one client's remaining quota.
    Quota,
    /// It names the instance or the version that answered.
    Instance,
    /// It holds an id or a timing of one request.
    Exchange,
}

impl Subject {
    pub fn of(header: &str) -> Self {
        static SUBJECTS: LazyLock<[(Regex, Subject); 3]> = LazyLock::new(|| {
            [
                ("[quota headers]", Subject::Quota),
                ("[instance headers]", Subject::Instance),
                ("[exchange headers]", Subject::Exchange),
            ]
            .map(|(heading, subject)| (any_of(listed(heading)).expect("a short list"), subject))
        });
        let listed = SUBJECTS.iter().find(|(names, _)| names.is_match(header.as_bytes()));
        listed.map_or(Self::Content, |(_, subject)| *subject)
    }
}
