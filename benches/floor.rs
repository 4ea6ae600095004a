//! The least that any server can cost: one read and one write of a constant for each request.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const RESPONSE: &[u8] = b"HTTP/1.1 404 Not Found\r\nServer: nginx/1.22.1\r\n\
    Date: Mon, 04 Jan 2027 12:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: 9\r\n\r\nnot found";

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let address = std::env::args().nth(1).expect("an address to listen on");
    let listener = TcpListener::bind(address).await?;
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}

async fn serve(mut stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = [0; 4096];
    while stream.read(&mut request).await? > 0 {
        stream.write_all(RESPONSE).await?;
    }
    Ok(())
}
