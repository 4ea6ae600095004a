//! A header value or a body, with holes for what differs from one answer to the next.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Case;
use super::echo::{Echo, Source};
use super::fresh::{Difference, IdForm, timing_length};
use super::timestamp::Timestamp;

pub(super) const MAX_HOLES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Text(pub Vec<Part>);

/// Fixed bytes, and the hole that follows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub fixed: Bytes,
    pub hole: Hole,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Hole {
    Echo(Echo),
    Time(Timestamp),
    /// The first timing that was seen here.
    Timing(Bytes),
    /// An index into the template's id forms. One id may stand in several places.
    Id(usize),
    End,
}

/// What fills the holes of one answer.
pub(super) struct Filling<'a> {
    pub case: &'a Case<'a>,
    pub ids: &'a [Vec<u8>],
    pub wall_clock: &'a dyn Fn() -> SystemTime,
}

impl Hole {
    pub fn render(&self, filling: &Filling, out: &mut Vec<u8>) {
        match self {
            Self::Echo(echo) => echo.render(filling.case, out),
            Self::Time(timestamp) => timestamp.render((filling.wall_clock)(), out),
            Self::Timing(number) => out.extend_from_slice(number),
            Self::Id(index) => out.extend(filling.ids.get(*index).into_iter().flatten()),
            Self::End => {}
        }
    }
}

impl Text {
    /// Guesses from one answer. A wrong guess fails on the next key and is never confirmed.
    pub fn infer(bytes: &[u8], label: &str, echoes: &[(Echo, Vec<u8>)], now: SystemTime) -> Self {
        let text = echoes.iter().fold(Self::fixed(bytes), |text, (echo, needle)| {
            text.with_holes(|fixed| {
                occurrences(fixed, needle).map(|place| (place, Hole::Echo(*echo))).collect()
            })
        });
        text.with_holes(|fixed| {
            let times = Timestamp::find_all(fixed, now, label.eq_ignore_ascii_case("expires"));
            times.into_iter().map(|(place, time)| (place, Hole::Time(time))).collect()
        })
    }

    /// Text that the operator wrote, in which `{key}` stands for the key.
    pub fn written(bytes: &[u8]) -> Self {
        Self::fixed(bytes).with_holes(|fixed| {
            let places =
                memmem::find_iter(fixed, "{key}").map(|start| start..start + "{key}".len());
            places.map(|place| (place, Hole::Echo(Echo::KEY))).collect()
        })
    }

    fn fixed(bytes: &[u8]) -> Self {
        Self(vec![Part { fixed: Bytes::copy_from_slice(bytes), hole: Hole::End }])
    }

    fn with_holes(self, find: impl Fn(&[u8]) -> Vec<(Range<usize>, Hole)>) -> Self {
        let mut parts = Vec::new();
        for Part { fixed, hole: last } in self.0 {
            let mut done = 0;
            for (place, hole) in find(&fixed).into_iter().take(MAX_HOLES) {
                parts.push(Part { fixed: fixed.slice(done..place.start), hole });
                done = place.end;
            }
            parts.push(Part { fixed: fixed.slice(done..), hole: last });
        }
        Self(parts)
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.0.iter().filter_map(|part| match part.hole {
            Hole::Echo(echo) => Some(echo.0),
            _ => None,
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(|part| part.fixed.len() + size_of::<Part>()).sum()
    }

    pub fn render(&self, filling: &Filling, out: &mut Vec<u8>) {
        for Part { fixed, hole } in &self.0 {
            out.extend_from_slice(fixed);
            hole.render(filling, out);
        }
    }
}

/// Where `needle` stands in `bytes`. A short one counts only as a whole word.
fn occurrences<'a>(bytes: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = Range<usize>> {
    let places = memmem::find_iter(bytes, needle).map(|start| start..start + needle.len());
    places.filter(move |place| {
        let neighbours = [bytes[..place.start].last(), bytes.get(place.end)];
        needle.len() >= 6 || !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
    })
}

/// Why a response is not the answer that a template gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Misfit {
    Differs,
    /// What was taken for a fresh id came a second time.
    RepeatedId,
    CsrfToken,
}

/// Compares the texts of one template with those of one response.
#[derive(Clone)]
pub(super) struct Comparison<'a> {
    pub case: &'a Case<'a>,
    pub now: SystemTime,
    pub forms: Vec<IdForm>,
    /// The id that this response has for each form.
    ids: Vec<Option<&'a [u8]>>,
}

impl<'a> Comparison<'a> {
    pub fn new(case: &'a Case<'a>, now: SystemTime, forms: &[IdForm]) -> Self {
        Self { case, now, forms: forms.into(), ids: vec![None; forms.len()] }
    }

    /// Returns the text, with any holes that it needs in order to give these bytes too.
    pub fn fit(
        &mut self,
        text: &Text,
        label: &str,
        bytes: &'a [u8],
        may_add_ids: bool,
    ) -> Result<Text, Misfit> {
        let (mut parts, mut done) = (Vec::with_capacity(text.0.len()), 0);
        for Part { fixed, hole } in &text.0 {
            let mut own = fixed.clone();
            while !matches!(hole, Hole::End) && !bytes[done..].starts_with(&own)
                || matches!(hole, Hole::End) && bytes[done..] != own
            {
                let (before, seen) = bytes.split_at(done);
                let at = own.iter().zip(seen).take_while(|(own, seen)| own == seen).count();
                let (place, hole) =
                    self.explain(&Difference { label, before, own: &own, seen, at }, may_add_ids)?;
                done += place.start + self.length_of(&hole, &seen[place.start..])?;
                parts.push(Part { fixed: own.slice(..place.start), hole });
                own = own.slice(place.end..);
                if parts.len() > MAX_HOLES {
                    return Err(Misfit::Differs);
                }
            }
            done += own.len();
            done += self.length_of(hole, &bytes[done..])?;
            parts.push(Part { fixed: own, hole: hole.clone() });
        }
        Ok(Text(parts))
    }

    /// The hole that accounts for a difference, and its place in the own text.
    fn explain(
        &mut self,
        difference: &Difference,
        may_add_ids: bool,
    ) -> Result<(Range<usize>, Hole), Misfit> {
        if difference.is_in_csrf_token() {
            return Err(Misfit::CsrfToken);
        }
        if let Some(place) = difference.timing() {
            return Ok((
                place.clone(),
                Hole::Timing(Bytes::copy_from_slice(&difference.own[place])),
            ));
        }
        let place = difference.id().filter(|_| may_add_ids).ok_or(Misfit::Differs)?;
        let known = self.ids.iter().position(|id| *id == Some(&difference.seen[place.clone()]));
        let index = known.unwrap_or_else(|| {
            self.forms.push(IdForm::new(&difference.own[place.clone()]));
            self.ids.push(None);
            self.ids.len() - 1
        });
        Ok((place, Hole::Id(index)))
    }

    /// How many of the bytes fill the hole.
    fn length_of(&mut self, hole: &Hole, bytes: &'a [u8]) -> Result<usize, Misfit> {
        let length = match hole {
            Hole::Echo(echo) => {
                let mut expected = Vec::new();
                echo.render(self.case, &mut expected);
                bytes.starts_with(&expected).then_some(expected.len())
            }
            Hole::Time(timestamp) => timestamp.length_in(bytes, self.now),
            Hole::Timing(_) => timing_length(bytes),
            Hole::Id(index) => {
                let form = self.forms.get_mut(*index).ok_or(Misfit::Differs)?;
                let id = form.prefix_of(bytes).filter(|id| !self.case.has_sent(id));
                let id = id.ok_or(Misfit::Differs)?;
                match self.ids[*index].replace(id) {
                    None if !form.add(id) => return Err(Misfit::RepeatedId),
                    earlier => earlier.is_none_or(|earlier| earlier == id).then_some(id.len()),
                }
            }
            Hole::End => Some(0),
        };
        length.ok_or(Misfit::Differs)
    }
}
