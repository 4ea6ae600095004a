//! A scripted service that records what reaches it.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::{Client, Message};

pub struct Service {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    visits: HashMap<String, usize>,
    last: Message,
    connections: usize,
    open: HashMap<usize, TcpStream>,
    stopped: bool,
}

/// Holds a service's responses back until the test opens it.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub fn set_open(&self, is_open: bool) {
        *self.0.0.lock() = is_open;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        self.0.1.wait_while(&mut self.0.0.lock(), |is_open| !*is_open);
    }
}

pub fn respond(status: u16, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("HTTP/1.1 {status} Said\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// Has the keys that start with `yes`, in any letter case.
pub fn directory(request: &Message) -> String {
    let key = request.target().rsplit(['/', '=']).next().unwrap();
    match key.to_lowercase().starts_with("yes") {
        true => respond(200, &[], &format!("hello {key}")),
        false => respond(404, &["Content-Type: text/plain"], &format!("no such key: {key}")),
    }
}

impl Service {
    /// The handler returns the response's bytes. With none, or `Connection: close`, it hangs up.
    pub fn start<B: AsRef<[u8]>>(handler: impl Fn(&Message) -> B + Send + Sync + 'static) -> Self {
        Self::streaming(move |head, stream, record| {
            let request = head.with_body(stream)?;
            record(&request);
            let response = handler(&request);
            let response = response.as_ref();
            let find = |text: &str| memchr::memmem::find(response, text.as_bytes());
            let end =
                if request.method() == "HEAD" { find("\r\n\r\n")? + 4 } else { response.len() };
            stream.get_mut().write_all(&response[..end]).ok()?;
            (!response.is_empty() && find("Connection: close").is_none()).then_some(())
        })
    }

    /// The handler gets each head and the connection, and returns nothing to hang up.
    pub fn streaming(
        handler: impl Fn(Message, &mut BufReader<TcpStream>, &dyn Fn(&Message)) -> Option<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let (state, handler) = (service.state.clone(), Arc::new(handler));
        std::thread::spawn(move || {
            for (id, stream) in
                listener.incoming().flatten().take_while(|_| !state.lock().stopped).enumerate()
            {
                stream.set_nodelay(true).ok();
                state.lock().connections += 1;
                state.lock().open.insert(id, stream.try_clone().unwrap());
                let (state, handler, mut stream) =
                    (state.clone(), handler.clone(), BufReader::new(stream));
                std::thread::spawn(move || {
                    let record = |request: &Message| {
                        let mut state = state.lock();
                        *state.visits.entry(request.target().into()).or_default() += 1;
                        state.last = request.clone();
                    };
                    while Message::read_head(&mut stream)
                        .and_then(|head| handler(head, &mut stream, &record))
                        .is_some()
                    {}
                    stream.get_ref().shutdown(Shutdown::Both).ok();
                    state.lock().open.remove(&id);
                });
            }
        });
        service
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }

    pub fn visits(&self, target: &str) -> usize {
        self.state.lock().visits.get(target).copied().unwrap_or(0)
    }

    pub fn has_seen(&self, target: &str) -> bool {
        self.visits(target) > 0
    }

    pub fn requests(&self) -> usize {
        self.state.lock().visits.values().sum()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    pub fn last_request(&self) -> Message {
        self.state.lock().last.clone()
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        // Wakes the accepting thread, which then closes the listener.
        while TcpStream::connect(self.address).is_ok() {}
        self.state.lock().open.values().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
