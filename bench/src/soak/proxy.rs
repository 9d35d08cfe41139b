//! A TCP proxy that injects stalls, throttling, data loss and disconnects. Uses two threads per connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::backend::Listener;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Proxy {
    pub listener: Listener,
    faults_enabled: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
enum FaultMode {
    None,
    Throttle,
    Stall,
}

impl Proxy {
    /// Starts with fault injection disabled.
    pub fn start(backend: SocketAddr, seed: u64) -> io::Result<Self> {
        let faults_enabled = Arc::new(AtomicBool::new(false));
        let shared_flag = faults_enabled.clone();
        let listener = Listener::start(move |number, client| {
            let (server, mut rng) = (TcpStream::connect(backend)?, Rng::with_seed(seed ^ (number as u64) << 32));
            server.set_nodelay(true)?;
            let lifetime = Duration::from_millis(match rng.u8(..100) {
                // Disconnects during the handshakes.
                0..4 => rng.u64(..20),
                // Long enough for the runtime to reconnect without backoff.
                4..8 => rng.u64(10_000..12_000),
                _ => rng.u64(100..2_500),
            });
            thread::scope(|scope| {
                for (source, destination) in [(&client, &server), (&server, &client)] {
                    let (rng, shared_flag) = (rng.fork(), &shared_flag);
                    scope.spawn(move || {
                        let _ = forward(source, destination, lifetime, rng, shared_flag);
                        let _ = [source, destination].map(|stream| stream.shutdown(Shutdown::Both));
                    });
                }
            });
            Ok(())
        })?;
        Ok(Self { listener, faults_enabled })
    }

    pub fn set_faults_enabled(&self, faults_enabled: bool) {
        self.faults_enabled.store(faults_enabled, Ordering::Relaxed);
    }
}

/// Forwards one direction until a peer closes, or until faults have been enabled for `lifetime`.
fn forward(
    mut source: &TcpStream,
    mut destination: &TcpStream,
    lifetime: Duration,
    mut rng: Rng,
    faults_enabled: &AtomicBool,
) -> io::Result<()> {
    source.set_read_timeout(Some(POLL_INTERVAL))?;
    let (mut buffer, mut disconnect_at) = (vec![0; 64 << 10], None);
    let (mut mode, mut mode_expires_at) = (FaultMode::None, Instant::now());
    loop {
        let now = Instant::now();
        if !faults_enabled.load(Ordering::Relaxed) {
            mode = FaultMode::None;
        } else if now >= *disconnect_at.get_or_insert(now + lifetime) {
            return drop_data(source, destination, &mut buffer, rng);
        } else if now >= mode_expires_at {
            mode = match rng.u8(..10) {
                0 => FaultMode::Stall,
                1 => FaultMode::Throttle,
                _ => FaultMode::None,
            };
            mode_expires_at = now + Duration::from_millis(rng.u64(10..300));
        }
        let (pause, max_bytes) = match mode {
            FaultMode::None => (Duration::ZERO, buffer.len()),
            FaultMode::Throttle => (Duration::from_micros(500), rng.usize(1..60)),
            FaultMode::Stall => {
                thread::sleep(POLL_INTERVAL);
                continue;
            }
        };
        thread::sleep(pause);
        match source.read(&mut buffer[..max_bytes]) {
            Ok(0) => return Ok(()),
            Ok(length) => destination.write_all(&buffer[..length])?,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Forwards part of one read, and then discards incoming data for a random time.
fn drop_data(mut source: &TcpStream, mut destination: &TcpStream, buffer: &mut [u8], mut rng: Rng) -> io::Result<()> {
    let length = source.read(buffer).unwrap_or(0);
    destination.write_all(&buffer[..rng.usize(..=length)])?;
    let until = Instant::now() + Duration::from_millis(rng.u64(..150));
    while Instant::now() < until && !matches!(source.read(buffer), Ok(0)) {}
    Ok(())
}
