//! `bloomgate demo`

mod service;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::decide::Reason;
use crate::proxy::Proxy;
use crate::server::{Server, Sockets};
use service::{Service, username};

const REPORT_EVERY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the proxy listens
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where metrics and status are served
    #[arg(long, default_value = "127.0.0.1:9464")]
    admin: SocketAddr,
    /// How many users the database holds
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    keys: u64,
    /// Stop after this many seconds, instead of at Ctrl-C
    #[arg(long)]
    seconds: Option<u64>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { listen, admin, keys, seconds } = arguments;
    println!("Creating a SQLite database of {keys} users...");
    let folder = tempfile::tempdir()?;
    let service = Service::create(&folder.path().join("users.db"), keys)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let upstream = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, service.clone().router()).into_future());

    let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    let yaml = format!(
        r#"
listen: "{listen}"
admin: "{admin}"
admin_token: "{token}"
upstream: http://{upstream}
sets:
  users:
    source: {{ sqlite: users.db, table: users, column: name }}
    freshness: live
    match: case_insensitive
    publish: true
routes:
  - name: user
    path: /users/{{key}}
    set: users
"#
    );
    let server = Server::start(Config::parse(&yaml, folder.path().into())?, Sockets::default())
        .context("the demo takes other addresses with --listen and --admin")?;
    let (gate, admin) = (server.addresses[0].to_string(), &server.admin);
    println!(
        "
The service is at http://{upstream}, and bloomgate stands before it at http://{gate}. Try:

  curl -i http://{gate}/users/ada0              # exists: forwarded
  curl -i http://{gate}/users/nobody4242          # absent: answered by bloomgate
  curl -i -X PUT http://{upstream}/users/nobody4242   # sign up behind bloomgate's back...
  curl -i http://{gate}/users/nobody4242          # ...and it is found at once
  curl http://{admin}/metrics

A sign-up form that checks names in the browser: http://{gate}/
The status page: http://{admin}/ (admin token {token})

Sending lookups, nine in ten for users who do not exist. Ctrl-C stops.
"
    );
    let proxy = server.proxy.clone();
    while proxy.site().gate.status().sets[0].set.filter.is_none() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    std::thread::spawn(move || send_traffic(&gate, keys));
    tokio::select! {
        result = server.run(None) => result?,
        () = tokio::time::sleep(seconds.map_or(Duration::MAX, Duration::from_secs)) => {}
        () = keep_reporting(&proxy, &service) => {}
    }
    report(&proxy, &service);
    Ok(())
}

/// Sends curl's `Accept`, so that the answer learned here also serves the suggested commands.
fn send_traffic(gate: &str, users: u64) {
    let agent = super::trial::http_client();
    loop {
        let name = match fastrand::u8(..10) {
            0 => username(fastrand::u64(..users)),
            1 => format!("nobody{}", fastrand::u32(1000..100_000)),
            _ => username(users + fastrand::u64(..1 << 40)),
        };
        agent
            .get(format!("http://{gate}/users/{name}"))
            .call()
            .and_then(|mut reply| reply.body_mut().read_to_vec())
            .ok();
        std::thread::sleep(Duration::from_millis(1));
    }
}

async fn keep_reporting(proxy: &Arc<Proxy>, service: &Service) {
    loop {
        tokio::time::sleep(REPORT_EVERY).await;
        report(proxy, service);
    }
}

fn report(proxy: &Proxy, service: &Service) {
    let status = proxy.site().gate.status();
    let requests = &status.routes[0].requests;
    let (all, spared) = (requests.values().sum::<u64>(), requests[&Reason::Missing]);
    println!(
        "{all} lookups: the service saw {} and was spared {spared} ({:.1}%); false positives: {}",
        service.requests.get(),
        100.0 * spared as f64 / all.max(1) as f64,
        status.sets[0].set.tally.false_positives.get(),
    );
}
