//! Lines on standard input and output. Each direction has a thread, because the descriptor may be a regular file,
//! and because making it non-blocking would also affect the parent process.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use kiwi_threads::{Poller, Pool, WakingReceiver, WakingSender};
use rustix::event::{PollFd, PollFlags};

use super::decoder::LineDecoder;
use super::{BUFFER_BYTES, encode_lines};
use crate::error::Error;
use crate::server::{ClientHandle, Input, Transport, TransportState};
use crate::util::memory::SMALL_STACK_BYTES;

/// The reader thread blocks when this many batches are unread.
const MAX_QUEUED_BATCHES: usize = 2;

pub struct StdioTransport {
    /// Each batch contains the lines that one read completed.
    batches: WakingReceiver<VecDeque<Input>>,
    inputs: VecDeque<Input>,
    writer: Pool,
    stdout: Arc<BlockingFile>,
    write_results: WakingReceiver<io::Result<()>>,
    is_writing: bool,
}

impl StdioTransport {
    pub fn start(poller: &Poller) -> io::Result<Self> {
        let batches = WakingReceiver::bounded(poller.waker(), MAX_QUEUED_BATCHES);
        let (stdin, sender) = (BlockingFile::duplicate(io::stdin().as_fd())?, batches.sender());
        thread::Builder::new()
            .name("stdin".into())
            .stack_size(SMALL_STACK_BYTES)
            .spawn(move || run_reader(&stdin, &sender))?;
        Ok(Self {
            batches,
            inputs: VecDeque::new(),
            writer: Pool::start("stdout", 1, 1)?,
            stdout: Arc::new(BlockingFile::duplicate(io::stdout().as_fd())?),
            write_results: WakingReceiver::unbounded(poller.waker()),
            is_writing: false,
        })
    }
}

impl Transport for StdioTransport {
    fn next_deadline(&self, _: &mut ClientHandle<'_>, accepts_input: bool, now: Instant) -> Option<Instant> {
        let has_input = !self.inputs.is_empty() || !self.batches.is_empty();
        (accepts_input && has_input).then_some(now)
    }

    fn receive(&mut self, _: &mut ClientHandle<'_>) -> Option<Input> {
        if self.inputs.is_empty() {
            self.inputs = self.batches.try_recv()?;
        }
        self.inputs.pop_front()
    }

    fn send(&mut self, client: &mut ClientHandle<'_>) -> Result<TransportState, Error> {
        match self.write_results.try_recv() {
            None if self.is_writing => return Ok(TransportState::Writing),
            // The reader has exited, as `head` does.
            Some(Err(error)) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                return Ok(TransportState::Closed);
            }
            Some(Err(error)) => return Err(Error::io("write to standard output", error)),
            None | Some(Ok(())) => self.is_writing = false,
        }
        let lines = encode_lines(client.outbox());
        if lines.is_empty() {
            return Ok(TransportState::Flushed);
        }
        let (stdout, sender) = (self.stdout.clone(), self.write_results.sender());
        self.writer.submit(move || sender.send((&*stdout).write_all(&lines))).expect("there is one write at a time");
        self.is_writing = true;
        Ok(TransportState::Writing)
    }
}

fn run_reader(mut stdin: &BlockingFile, sender: &WakingSender<VecDeque<Input>>) {
    let (mut decoder, mut buffer) = (LineDecoder::default(), vec![0; BUFFER_BYTES]);
    let mut batch = VecDeque::new();
    while let Ok(length @ 1..) = stdin.read(&mut buffer) {
        decoder.decode(&buffer[..length], &mut batch);
        if !batch.is_empty() {
            sender.send(std::mem::take(&mut batch));
        }
    }
    decoder.finish(&mut batch);
    sender.send(batch);
}

/// Blocks even if the parent process left the descriptor non-blocking, as Node does.
pub struct BlockingFile(File);

impl BlockingFile {
    pub fn duplicate(fd: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self(fd.try_clone_to_owned()?.into()))
    }

    fn retry_when_ready(
        &self,
        readiness: PollFlags,
        mut transfer: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(&self.0) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    let _ = rustix::event::poll(&mut [PollFd::new(&self.0, readiness)], None);
                }
                result => return result,
            }
        }
    }
}

impl Read for &BlockingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_when_ready(PollFlags::IN, |mut file| file.read(buffer))
    }
}

impl Write for &BlockingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_when_ready(PollFlags::OUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
