//! For which keys the service has been seen to give one answer.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::key::Shape;

/// Different keys that must agree before an answer is used at all.
const KEYS_TO_CONFIRM: usize = 8;
/// Agreeing keys needed of each shape; more for a shape that the service has rejected.
const KEYS_PER_SHAPE: u32 = 2;
const PENALTY_FACTOR: u32 = 8;
const MAX_KEYS_PER_SHAPE: u32 = 1024;
const MAX_SHAPES: usize = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KeyEvidence {
    first_keys: Vec<u64>,
    shapes: HashMap<Shape, Class>,
    /// Validators bound the length from both sides, so lengths between two good ones are good.
    lengths: Option<(usize, usize)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Class {
    agreed: u32,
    needed: u32,
    last_key: Option<u64>,
}

impl KeyEvidence {
    pub fn support(&self) -> usize {
        self.first_keys.len()
    }

    pub fn is_confirmed(&self) -> bool {
        self.support() >= KEYS_TO_CONFIRM
    }

    /// The same evidence, without the hashes of keys.
    pub fn anonymised(&self) -> Self {
        let mut copy = self.clone();
        copy.first_keys.fill(0);
        copy.shapes.values_mut().for_each(|class| class.last_key = None);
        copy
    }

    pub fn confirmed_shapes(&self) -> usize {
        let classes = self.shapes.values().filter(|class| class.agreed >= class.needed);
        if self.is_confirmed() { classes.count() } else { 0 }
    }

    pub fn covers(&self, case: &Case) -> bool {
        self.is_confirmed()
            && self.shapes.get(&case.shape).is_some_and(|class| class.agreed >= class.needed)
            && self.lengths.is_some_and(|(least, most)| (least..=most).contains(&case.key_length()))
    }

    pub fn agree(&mut self, case: &Case) {
        if !self.is_confirmed() && !self.first_keys.contains(&case.key_hash) {
            self.first_keys.push(case.key_hash);
        }
        let length = case.key_length();
        let (least, most) = self.lengths.unwrap_or((length, length));
        self.lengths = Some((least.min(length), most.max(length)));
        if let Some(class) = self.class_mut(case.shape)
            && class.last_key.replace(case.key_hash) != Some(case.key_hash)
        {
            class.agreed = class.agreed.saturating_add(1);
        }
    }

    /// The key may be why the service gave another answer. An untried length explains that enough.
    pub fn disagree(&mut self, case: &Case, was_rejected: bool) {
        let is_tried =
            self.lengths.is_some_and(|(least, most)| (least..=most).contains(&case.key_length()));
        if let Some(class) = self.class_mut(case.shape).filter(|_| is_tried) {
            class.agreed = 0;
            if was_rejected {
                class.needed = (class.needed * PENALTY_FACTOR).min(MAX_KEYS_PER_SHAPE);
            }
        }
    }

    fn class_mut(&mut self, shape: Shape) -> Option<&mut Class> {
        let new = Class { agreed: 0, needed: KEYS_PER_SHAPE, last_key: None };
        (self.shapes.len() < MAX_SHAPES || self.shapes.contains_key(&shape))
            .then(|| self.shapes.entry(shape).or_insert(new))
    }
}
