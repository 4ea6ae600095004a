//! `bloomgate query`

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::filter::KeyHash;
use crate::keyfilter::KeyFilter;
use crate::source::list::{as_text, check_key, for_each_line};

const BATCH: usize = 32;

#[derive(clap::Args)]
pub struct Arguments {
    filter: PathBuf,
    /// Print only the keys with this answer, and not the answer
    #[arg(long)]
    only: Option<Answer>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Answer {
    No,
    Maybe,
}

/// Keys are tested in batches, so that their cache misses overlap.
struct Answers {
    keys: KeyFilter,
    only: Option<Answer>,
    hashes: Vec<KeyHash>,
    lines: String,
    ends: Vec<usize>,
    output: Vec<u8>,
}

impl Answers {
    fn ask(&mut self, key: &str) {
        self.hashes.push(self.keys.hash(key));
        self.lines.push_str(key);
        self.lines.push('\n');
        self.ends.push(self.lines.len());
        if self.hashes.len() == BATCH {
            self.answer();
        }
    }

    fn answer(&mut self) {
        self.keys.filter.prefetch(&self.hashes);
        let mut start = 0;
        for (hash, end) in self.hashes.drain(..).zip(self.ends.drain(..)) {
            let line = &self.lines.as_bytes()[std::mem::replace(&mut start, end)..end];
            let (answer, word) = if self.keys.filter.may_contain(hash) {
                (Answer::Maybe, "maybe\t")
            } else {
                (Answer::No, "no\t")
            };
            match self.only {
                None => self.output.extend_from_slice(word.as_bytes()),
                Some(only) if only == answer => {}
                Some(_) => continue,
            }
            self.output.extend_from_slice(line);
        }
        self.lines.clear();
    }
}

/// Prints what is pending before it waits for more input.
struct Input<'a>(&'a RefCell<Answers>);

impl Input<'_> {
    fn print(&self) -> io::Result<()> {
        let answers = &mut *self.0.borrow_mut();
        answers.answer();
        io::stdout().write_all(&answers.output).map(|()| answers.output.clear())
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.print().and_then(|()| io::stdin().read(buffer))
    }
}

pub fn run(Arguments { filter, only }: Arguments) -> Result<()> {
    let (keys, _) = KeyFilter::load(&filter).with_context(|| filter.display().to_string())?;
    let answers = RefCell::new(Answers {
        keys,
        only,
        hashes: Vec::new(),
        lines: String::new(),
        ends: Vec::new(),
        output: Vec::new(),
    });
    let read = for_each_line(as_text(Input(&answers)), |key| {
        answers.borrow_mut().ask(check_key(key.trim())?);
        Ok(())
    });
    Input(&answers).print()?;
    read
}
