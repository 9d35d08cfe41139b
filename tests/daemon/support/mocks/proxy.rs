//! A mock HTTP proxy. Runs on threads of its own.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use super::HttpRequest;

/// A CONNECT proxy that tunnels every requested target to one loopback port.
pub struct MockProxy {
    pub port: u16,
    targets: Arc<Mutex<Vec<String>>>,
}

impl MockProxy {
    /// `credentials` is the required `user:password`.
    pub fn start(server_port: u16, credentials: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), targets: Arc::default() };
        let expected = credentials.map_or(String::new(), |text| format!("Basic {}", BASE64_STANDARD.encode(text)));
        let targets = proxy.targets.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Some(request) = HttpRequest::read_head(&mut client) else { continue };
                targets.lock().push(request.target.clone());
                if request.header("proxy-authorization") != expected {
                    let _ = client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
                    continue;
                }
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let _ = client.write_all(b"HTTP/1.0 200 Connection established\r\nVia: test\r\n\r\n");
                for (source, destination) in [(&client, &server), (&server, &client)] {
                    let (mut source, mut destination) = (source.try_clone().unwrap(), destination.try_clone().unwrap());
                    thread::spawn(move || {
                        (io::copy(&mut source, &mut destination), destination.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        proxy
    }

    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().clone()
    }
}
