//! The configs of known applications, which are data in `config/recipes`.

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::Arguments;
use crate::cli::trial::Trial;
use crate::gate::Question;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum App {
    Wordpress,
    Gitea,
    Verdaccio,
    Pypiserver,
    /// An OCI registry
    Registry,
}

/// Such a line names a path that must be missing, and says what it means if it is not.
const PRECONDITION: &str = "#? ";

impl App {
    fn recipe(self) -> &'static str {
        match self {
            Self::Wordpress => include_str!("../../../config/recipes/wordpress.yaml"),
            Self::Gitea => include_str!("../../../config/recipes/gitea.yaml"),
            Self::Verdaccio => include_str!("../../../config/recipes/verdaccio.yaml"),
            Self::Pypiserver => include_str!("../../../config/recipes/pypiserver.yaml"),
            Self::Registry => include_str!("../../../config/recipes/registry.yaml"),
        }
    }

    pub(super) fn render(self, arguments: &Arguments) -> Result<String> {
        let directory = arguments.directory.as_ref().map(std::path::absolute).transpose()?;
        let values = [
            ("$DATABASE", arguments.database_setting()?, "--database"),
            ("$DIRECTORY", directory.map(|path| json!(path).to_string()), "--directory"),
            ("$PREFIX", Some(arguments.table_prefix.clone()), ""),
            ("$MODE", Some(arguments.mode().into()), ""),
        ];
        let lines = self.recipe().lines().filter(|line| !line.starts_with(PRECONDITION));
        let mut yaml: String = lines.flat_map(|line| [line, "\n"]).collect();
        // The database comes last, so that nothing in its password is taken for a name.
        for (name, value, option) in
            values.iter().rev().filter(|(name, ..)| self.recipe().contains(name))
        {
            yaml = yaml.replace(
                name,
                value.as_ref().with_context(|| format!("this application needs {option}"))?,
            );
        }
        Ok(yaml)
    }

    /// Fails if the service has keys from a place that the recipe cannot read.
    pub(super) fn check_preconditions(self, trial: &Trial, headers: &str) -> Result<()> {
        let lines = self.recipe().lines().filter_map(|line| line.strip_prefix(PRECONDITION));
        for (target, meaning) in lines.filter_map(|line| line.split_once(' ')) {
            let question = Question {
                target: target.into(),
                method: None,
                headers: Some(headers.into()),
                body: None,
            };
            match trial.send(&question)?.status {
                ..400 if trial.explain(&question)?.is_missing => {
                    bail!("the service finds {target}, so {meaning}")
                }
                ..400 | 404 => {}
                status => bail!(
                    "the service answers {status} to {target}; if it needs a credential, give one with --header"
                ),
            }
        }
        Ok(())
    }
}
