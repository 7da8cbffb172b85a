//! The connection between leader and follower. It carries numbers and batches, with timeouts.
//!
//! 1. The follower sends its history and LSN; `Lsn::ZERO` if it has nothing yet.
//! 2. The leader sends its own history, and hangs up if it cannot continue the follower's.
//! 3. The leader sends each batch with its end. The follower answers that end once it is durable.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RECORDS: u64 = 1 << 10;
const MAX_RECORD_BYTES: u64 = 1 << 16;

pub struct Link(TcpStream);

impl Link {
    pub fn new(stream: TcpStream) -> io::Result<Link> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Link(stream))
    }

    /// Waits for the other side to send something or to hang up, and tells whether it sent.
    pub fn has_more(&self) -> io::Result<bool> {
        Ok(self.0.peek(&mut [0])? > 0)
    }

    pub fn send(&mut self, number: impl Into<u64>) -> io::Result<()> {
        self.0.write_all(&number.into().to_le_bytes())
    }

    pub fn receive<T: From<u64>>(&mut self) -> io::Result<T> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes).into())
    }

    pub fn send_records(&mut self, records: &[Vec<u8>]) -> io::Result<()> {
        self.send(records.len() as u64)?;
        for record in records {
            self.send(record.len() as u64)?;
            self.0.write_all(record)?;
        }
        Ok(())
    }

    pub fn receive_records(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        for _ in 0..self.receive_size(MAX_RECORDS)? {
            let mut record = vec![0; self.receive_size(MAX_RECORD_BYTES)?];
            self.0.read_exact(&mut record)?;
            records.push(record);
        }
        Ok(records)
    }

    fn receive_size(&mut self, limit: u64) -> io::Result<usize> {
        let size: u64 = self.receive()?;
        if size <= limit { Ok(size as usize) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}
