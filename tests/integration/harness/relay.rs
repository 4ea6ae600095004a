//! Sends each new connection to the port that is current, as a name in the DNS does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<RelayState>>,
}

#[derive(Default)]
struct RelayState {
    target: u16,
    delay: Duration,
    clients: Vec<TcpStream>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(RelayState { target, ..Default::default() }));
        let relay = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let target = state.lock().target;
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let state = state.clone();
                    std::thread::spawn(move || copy(from, to, &state));
                }
                state.lock().clients.push(client);
            }
        });
        relay
    }

    pub fn point_to(&self, target: u16) {
        self.state.lock().target = target;
    }

    pub fn delay_each_way(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    pub fn close_connections(&self) {
        self.state.lock().clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, state: &Mutex<RelayState>) {
    to.set_nodelay(true).ok();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let delay = state.lock().delay;
        std::thread::sleep(delay);
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
