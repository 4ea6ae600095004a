//! Just enough HTTP/1 to send exact bytes, and to see exactly what comes back.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// The gate's own note on why it did what it did is no difference.
impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        let is_kept = |header: &&(String, String)| !header.0.eq_ignore_ascii_case("x-bloomgate");
        (&self.line, &self.body) == (&other.line, &other.body)
            && self.headers.iter().filter(is_kept).eq(other.headers.iter().filter(is_kept))
    }
}

fn read_line(reader: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).ok()?;
    Some(String::from_utf8_lossy(line.strip_suffix(b"\r\n")?).into())
}

impl Message {
    pub fn read_head(reader: &mut impl BufRead) -> Option<Self> {
        let mut message = Self { line: read_line(reader)?, ..Self::default() };
        while let Some((name, value)) = read_line(reader)?.split_once(':') {
            message.headers.push((name.into(), value.trim().into()));
        }
        Some(message)
    }

    /// Nothing, if the body is cut short.
    pub fn copy_body(&self, reader: &mut impl BufRead, out: &mut impl Write) -> Option<()> {
        let mut copy = |reader: &mut dyn Read, length| {
            (std::io::copy(&mut reader.take(length), out).ok()? == length).then_some(())
        };
        if self.header("transfer-encoding").is_some() {
            while let length @ 1.. = u64::from_str_radix(&read_line(reader)?, 16).ok()? {
                copy(reader, length)?;
                read_line(reader)?;
            }
            while !read_line(reader)?.is_empty() {}
        } else if let Some(length) = self.header("content-length") {
            copy(reader, length.parse().unwrap())?;
        } else if self.line.starts_with("HTTP/") {
            copy(reader, u64::MAX);
        }
        Some(())
    }

    pub fn with_body(mut self, reader: &mut impl BufRead) -> Option<Self> {
        let mut body = Vec::new();
        self.copy_body(reader, &mut body)?;
        self.body = body;
        Some(self)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|header| header.0.eq_ignore_ascii_case(name))
            .map(|header| &*header.1)
    }

    pub fn method(&self) -> &str {
        self.line.split(' ').next().unwrap()
    }

    pub fn target(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    /// Why the gate answered or forwarded the request, in a [`super::Scene`].
    pub fn reason(&self) -> &str {
        self.header("x-bloomgate").unwrap_or_default()
    }

    pub fn is_local(&self) -> bool {
        self.reason() == "missing"
    }

    pub fn decoded_text(&self) -> String {
        let headers =
            self.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        let content =
            bloomgate::message::Content { headers, body: self.body.clone(), reason: String::new() };
        String::from_utf8_lossy(&content.decoded_body().unwrap()).into()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// Keeps its connection for as long as the server does.
pub struct Client {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connection: None }
    }

    pub fn over(stream: TcpStream) -> Option<Self> {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).ok()?;
        Some(Self { address: stream.peer_addr().ok()?, connection: Some(BufReader::new(stream)) })
    }

    pub fn stream(&mut self) -> &mut BufReader<TcpStream> {
        if self.connection.is_none() {
            *self = Self::over(TcpStream::connect(self.address).unwrap()).unwrap();
        }
        self.connection.as_mut().unwrap()
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream().get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn read(&mut self, is_head: bool) -> Option<Message> {
        let head = Message::read_head(self.stream())?;
        let has_body = !is_head && !matches!(head.status(), 100..200 | 204 | 304);
        let response = if has_body { head.with_body(self.stream())? } else { head };
        self.connection.take_if(|_| response.header("connection") == Some("close"));
        Some(response)
    }

    #[track_caller]
    pub fn raw<R: AsRef<[u8]>>(&mut self, request: R) -> Message {
        self.write(&request);
        self.read(request.as_ref().starts_with(b"HEAD")).expect("a whole response")
    }

    /// `line` is a method and a target. `Host` is added unless given.
    #[track_caller]
    pub fn send(&mut self, line: &str, headers: &[&str], body: &str) -> Message {
        let mut lines = vec![format!("{line} HTTP/1.1")];
        lines.extend(
            (!headers.iter().any(|header| header.starts_with("Host:")))
                .then(|| "Host: api.test".into()),
        );
        lines.extend(headers.iter().map(|header| header.to_string()));
        lines.extend((!body.is_empty()).then(|| format!("Content-Length: {}", body.len())));
        self.raw(format!("{}\r\n\r\n{body}", lines.join("\r\n")))
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.send(&format!("GET {target}"), &[], "")
    }
}
