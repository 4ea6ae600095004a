//! A private copy of the gate, through which `init`, `check` and `explain` try things out.

use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::gate::{Explanation, Question, Status};
use crate::server::{Server, Sockets};

pub struct Trial {
    server: Server,
    runtime: Runtime,
    agent: ureq::Agent,
    _state: TempDir,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

pub fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .max_redirects_will_error(false);
    config
        .accept("*/*")
        .accept_encoding("")
        .timeout_global(Some(Duration::from_secs(30)))
        .build()
        .new_agent()
}

impl Trial {
    /// Returns once every set has been scanned.
    pub fn start(config: Config) -> Result<Self> {
        let (state, runtime) = (
            tempfile::tempdir()?,
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
        );
        let server = runtime.block_on(async {
            Server::start(config.for_trial(state.path()), Sockets::default())
        })?;
        let trial = Self { server, runtime, agent: http_client(), _state: state };
        let spinner = indicatif::ProgressBar::new_spinner().with_message("scanning");
        while let Some(set) =
            trial.status().sets.iter().map(|report| &report.set).find(|set| set.filter.is_none())
        {
            if let Some(error) = &set.health.scan_error {
                bail!("sets.{}: {error}", set.name);
            }
            spinner.tick();
            std::thread::sleep(Duration::from_millis(20));
        }
        spinner.finish_and_clear();
        Ok(trial)
    }

    pub fn status(&self) -> Status {
        self.server.proxy.site().gate.status()
    }

    pub fn site(&self) -> std::sync::Arc<crate::proxy::Site> {
        self.server.proxy.site()
    }

    pub fn explain(&self, question: &Question) -> Result<Explanation> {
        self.runtime
            .block_on(self.server.proxy.site().gate.explain(question))
            .map_err(anyhow::Error::msg)
    }

    pub fn send(&self, question: &Question) -> Result<Reply> {
        let url = format!("http://{}{}", self.server.addresses[0], question.target);
        let request =
            http::Request::builder().method(question.method.as_deref().unwrap_or("GET")).uri(url);
        let headers = question
            .headers
            .iter()
            .flat_map(|lines| lines.lines())
            .filter_map(|line| line.split_once(": "));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let mut response = match &question.body {
            Some(body) => self.agent.run(request.body(body)?),
            None => self.agent.run(request.body(())?),
        }?;
        Ok(Reply { status: response.status().as_u16(), body: response.body_mut().read_to_vec()? })
    }
}
