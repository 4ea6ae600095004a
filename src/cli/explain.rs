//! `bloomgate explain`

use anyhow::{Result, ensure};

use super::trial::{Trial, http_client};
use super::{ConfigFile, Output};
use crate::config::Config;
use crate::gate::{Advice, Explanation, Question};
use crate::proxy::Address;

#[derive(clap::Args)]
pub struct Arguments {
    /// A path or a URL
    target: String,
    #[command(flatten)]
    config: ConfigFile,
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// A header, as `Name: value` [default: those of the route's usual requests]
    #[arg(short = 'H', long = "header")]
    headers: Vec<String>,
    #[command(flatten)]
    output: Output,
}

pub fn run(Arguments { target, config, method, headers, output }: Arguments) -> Result<()> {
    let config = config.load()?;
    let question = Question {
        target,
        method,
        headers: (!headers.is_empty()).then(|| headers.join("\n")),
        body: None,
    };
    let explanation = match ask_running_gate(&config, &question)? {
        Some(explanation) => explanation,
        None => {
            eprintln!(
                "No gate answers at {}, so this asks a new one, which has learned nothing yet.",
                config.admin()
            );
            Trial::start(config)?.explain(&question)?
        }
    };
    output.print(&explanation, || {
        let mut facts = serde_json::json!(explanation);
        facts["causes"].take();
        let causes = explanation.causes.iter().map(|Advice { cause, name, share, fix }| {
            let name = name.as_ref().map(|name| format!("{name:?}: ")).unwrap_or_default();
            format!("\ncause: {name}{cause} ({:.0}% of recent misses)\n  fix: {fix}", share * 100.0)
        });
        super::as_lines(&facts) + &causes.collect::<String>()
    })
}

fn ask_running_gate(config: &Config, question: &Question) -> Result<Option<Explanation>> {
    let Address::Tcp(address) = config.admin() else { return Ok(None) };
    let fields = [
        ("target", Some(&question.target)),
        ("method", question.method.as_ref()),
        ("headers", question.headers.as_ref()),
    ];
    let request = http_client()
        .get(format!("http://{address}/explain"))
        .query_pairs(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let token = config.admin_token().unwrap_or_default();
    let Ok(mut response) = request.header("Authorization", format!("Bearer {token}")).call() else {
        return Ok(None);
    };
    let text = response.body_mut().read_to_string()?;
    ensure!(response.status().is_success(), "the gate at {address} says: {text}");
    Ok(Some(serde_json::from_str(&text)?))
}
