//! For which keys the service has been seen to give one template.

use foldhash::{HashMap, HashSet};

use super::{Case, Template};
use crate::clock::{AtomicMoment, Moment};
use crate::key::Shape;

/// Different keys that must agree before a template is used at all.
const KEYS_TO_CONFIRM: usize = 8;
/// Agreeing keys needed of each shape; more for a shape that has had another answer.
const KEYS_PER_SHAPE: u32 = 2;
const PENALTY_FACTOR: u32 = 8;
const MAX_KEYS_PER_SHAPE: u32 = 1024;
const MAX_SHAPES: usize = 512;

pub(super) struct Evidence {
    pub template: Template,
    template_bytes: usize,
    keys: Vec<u64>,
    shapes: HashMap<Shape, Class>,
    /// Validators bound the length from both sides, so lengths between two good ones are good.
    shortest: usize,
    longest: usize,
    refused_lengths: HashSet<usize>,
}

/// The keys of one shape, in one variant, under one template.
pub(super) struct Class {
    agreed: u32,
    needed: u32,
    last_key: Option<u64>,
    pub checked_at: AtomicMoment,
}

impl Evidence {
    pub fn new(template: Template) -> Self {
        Self {
            template_bytes: template.size_bytes(),
            template,
            keys: Vec::new(),
            shapes: HashMap::default(),
            shortest: usize::MAX,
            longest: 0,
            refused_lengths: HashSet::default(),
        }
    }

    pub fn support(&self) -> usize {
        self.keys.len()
    }

    pub fn is_confirmed(&self) -> bool {
        self.support() == KEYS_TO_CONFIRM
    }

    pub fn size_bytes(&self) -> usize {
        self.template_bytes + self.shapes.len() * size_of::<(Shape, Class)>()
    }

    pub fn confirmed_classes(&self) -> usize {
        let classes = self.shapes.values().filter(|class| class.agreed >= class.needed);
        if self.is_confirmed() { classes.count() } else { 0 }
    }

    /// The case's class, if the template may answer for it.
    pub fn class_for(&self, case: &Case) -> Option<&Class> {
        let class = self.shapes.get(&case.shape).filter(|class| class.agreed >= class.needed)?;
        let covered = self.is_confirmed()
            && self.covers_length(case.key_length())
            && self.template.applies_to(case);
        covered.then_some(class)
    }

    pub fn agree(&mut self, case: &Case, now: Moment) {
        if !self.is_confirmed() && !self.keys.contains(&case.key_hash) {
            self.keys.push(case.key_hash);
        }
        self.shortest = self.shortest.min(case.key_length());
        self.longest = self.longest.max(case.key_length());
        self.refused_lengths.remove(&case.key_length());
        if let Some(class) = self.class_mut(case.shape) {
            if class.last_key.replace(case.key_hash) != Some(case.key_hash) {
                class.agreed = class.agreed.saturating_add(1);
            }
            class.checked_at.set(now);
        }
    }

    /// The service gave another answer. An untried length explains that; otherwise the shape does.
    pub fn disagree(&mut self, case: &Case) {
        if !self.covers_length(case.key_length()) {
            self.refused_lengths.insert(case.key_length());
        } else if let Some(class) = self.class_mut(case.shape) {
            class.agreed = 0;
            class.needed = (class.needed * PENALTY_FACTOR).min(MAX_KEYS_PER_SHAPE);
        }
    }

    fn covers_length(&self, length: usize) -> bool {
        (self.shortest..=self.longest).contains(&length) && !self.refused_lengths.contains(&length)
    }

    fn class_mut(&mut self, shape: Shape) -> Option<&mut Class> {
        (self.shapes.len() < MAX_SHAPES || self.shapes.contains_key(&shape)).then(|| {
            self.shapes.entry(shape).or_insert_with(|| Class {
                agreed: 0,
                needed: KEYS_PER_SHAPE,
                last_key: None,
                checked_at: AtomicMoment::default(),
            })
        })
    }
}
