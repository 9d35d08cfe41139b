//! Lists the bound Unix sockets of this network namespace, through `sock_diag(7)`. Runs in the spawner process.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
const UNIX_DIAG_MSG_BYTES: usize = 16;
const UDIAG_SHOW_NAME_AND_VFS: u32 = 0b11;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_VFS: u16 = 1;
const TCP_ESTABLISHED: u8 = 1;
/// On these file systems, `stat` reports another device number than the kernel's superblock has.
const BTRFS_AND_OVERLAYFS_MAGIC: [u32; 2] = [0x9123_683e, 0x794c_7630];

pub struct BoundSocket {
    /// The number in the `socket:[N]` target of a descriptor.
    pub inode: u32,
    /// The `sun_path` that was bound. An abstract name starts with NUL.
    pub name: Vec<u8>,
    file: Option<SocketFile>,
}

/// Identifies the file of a socket as far as `sock_diag` does: by the low 32 bits of its inode number.
#[derive(Clone, Copy)]
pub struct SocketFile {
    inode: u32,
    device: Option<u32>,
}

impl SocketFile {
    pub fn from_fd(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        let stat = rustix::fs::fstat(file)?;
        let has_real_device = !BTRFS_AND_OVERLAYFS_MAGIC.contains(&(rustix::fs::fstatfs(file)?.f_type as u32));
        let device = rustix::fs::major(stat.st_dev) << 20 | rustix::fs::minor(stat.st_dev);
        Ok(Self { inode: stat.st_ino as u32, device: has_real_device.then_some(device) })
    }
}

impl BoundSocket {
    pub fn is_bound_to(&self, file: SocketFile) -> bool {
        self.file.is_some_and(|own| own.inode == file.inode && (file.device.is_none() || own.device == file.device))
    }
}

/// Lists the sockets that have an address, except connected stream sockets. Fails if `unix_diag` is not available.
pub fn list_bound_sockets() -> io::Result<Vec<BoundSocket>> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    // An `nlmsghdr` and a `unix_diag_req`.
    let mut request = [0; HEADER_BYTES + 24];
    request[..4].copy_from_slice(&(HEADER_BYTES as u32 + 24).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16] = libc::AF_UNIX as u8;
    request[20..24].copy_from_slice(&u32::MAX.to_ne_bytes());
    request[28..32].copy_from_slice(&UDIAG_SHOW_NAME_AND_VFS.to_ne_bytes());
    rustix::net::send(&socket, &request, SendFlags::empty())?;

    let mut sockets = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut messages = &buffer[..length];
        while let Some(message_bytes) = read_u32(messages, 0) {
            let body = messages.get(HEADER_BYTES..message_bytes as usize).ok_or(Errno::PROTO)?;
            if read_u16(messages, 4) != Some(SOCK_DIAG_BY_FAMILY) {
                // NLMSG_DONE and NLMSG_ERROR both start with a negated error number.
                return match read_u32(body, 0).unwrap_or(0) as i32 {
                    0 => Ok(sockets),
                    negated_errno => Err(io::Error::from_raw_os_error(-negated_errno)),
                };
            }
            sockets.extend(parse_socket(body));
            messages = messages.get((message_bytes as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn parse_socket(body: &[u8]) -> Option<BoundSocket> {
    let (socket_type, state) = (*body.get(1)?, *body.get(2)?);
    if state == TCP_ESTABLISHED && i32::from(socket_type) != libc::SOCK_DGRAM {
        return None;
    }
    let mut socket = BoundSocket { inode: read_u32(body, 4)?, name: Vec::new(), file: None };
    let mut attributes = body.get(UNIX_DIAG_MSG_BYTES..)?;
    while let Some(attribute_bytes) = read_u16(attributes, 0).map(usize::from) {
        let value = attributes.get(4..attribute_bytes)?;
        match read_u16(attributes, 2)? {
            UNIX_DIAG_NAME => socket.name = value.to_vec(),
            UNIX_DIAG_VFS => socket.file = Some(SocketFile { inode: read_u32(value, 0)?, device: read_u32(value, 4) }),
            _ => {}
        }
        attributes = attributes.get(attribute_bytes.next_multiple_of(4)..).unwrap_or_default();
    }
    (!socket.name.is_empty()).then_some(socket)
}

fn read_u16(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
