//! Reading a process through `/proc`, which does not stop it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

pub const PAGE: u64 = 4096;

/// Room for the maps file of a process with a million mappings.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Reads a text file of the kernel's. Names in it are the target's choice, and need not be UTF-8.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn read_at<T: FromBytes + IntoBytes>(file: &File, offset: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    file.read_exact_at(value.as_mut_bytes(), offset).ok()?;
    Some(value)
}

/// The entries of a folder whose names are numbers.
pub fn numbered(folder: impl AsRef<Path>) -> io::Result<impl Iterator<Item = u32>> {
    let entries = std::fs::read_dir(folder)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// One thread. Everything is read through a thread, since a process outlives its leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    pub fn leader(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    /// The threads of a process; none if it is gone.
    pub fn all(pid: u32) -> impl Iterator<Item = Self> {
        let tids = numbered(format!("/proc/{pid}/task")).into_iter().flatten();
        tids.map(move |tid| Self { pid, tid })
    }

    /// The first thread that has not exited.
    pub fn live(pid: u32) -> Option<(Self, Status)> {
        let alive = |task: Self| Some((task, task.status().ok().filter(Status::alive)?));
        // A listing misses a thread whose creator exits meanwhile.
        (0..3).find_map(|_| Self::all(pid).find_map(alive))
    }

    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{name}", self.pid, self.tid).into()
    }

    pub fn read(self, name: &str) -> io::Result<String> {
        read_text(self.path(name))
    }

    pub fn status(self) -> io::Result<Status> {
        self.read("status").map(Status)
    }

    pub fn is_alive(self) -> bool {
        self.status().is_ok_and(|status| status.alive())
    }

    /// In steps of 10 ms.
    pub fn cpu_time(self) -> Option<Duration> {
        let stat = self.read("stat").ok()?;
        let ticks = stat_field(&stat, 14)? + stat_field(&stat, 15)?;
        Some(Duration::from_millis(10 * ticks))
    }

    pub fn auxv(self) -> io::Result<Vec<u8>> {
        std::fs::read(self.path("auxv"))
    }

    pub fn maps(self) -> io::Result<Maps> {
        Ok(Maps::parse(&self.read("maps")?))
    }

    /// How large the main thread's stack may grow.
    pub fn stack_limit(self) -> io::Result<u64> {
        let limits = self.read("limits")?;
        let mut lines = limits.lines();
        let row = lines.find_map(|line| line.strip_prefix("Max stack size"));
        let soft = row.and_then(|row| row.split_whitespace().next()?.parse().ok());
        Ok(soft.unwrap_or(u64::MAX))
    }
}

/// A number after the name in a `stat` file, by its place in proc(5).
pub fn stat_field(stat: &str, place: usize) -> Option<u64> {
    let after_name = stat.rsplit(')').next()?;
    after_name.split_whitespace().nth(place - 3)?.parse().ok()
}

/// The text of a `status` file.
pub struct Status(pub String);

impl Status {
    pub fn own() -> io::Result<Self> {
        read_text("/proc/thread-self/status").map(Self)
    }

    /// The words of a field; none if the kernel lacks it.
    pub fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        let mut lines = self.0.split('\n');
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.words(key).next()?.parse().ok()
    }

    pub fn state(&self) -> &str {
        self.words("State").next().unwrap_or("X")
    }

    pub fn alive(&self) -> bool {
        !matches!(self.state(), "Z" | "X")
    }

    pub fn tracer(&self) -> Option<u32> {
        self.number("TracerPid").filter(|&tracer| tracer != 0)
    }

    pub fn has_capability(&self, bit: u32) -> bool {
        let mut sets = self.words("CapEff");
        sets.any(|set| u64::from_str_radix(set, 16).is_ok_and(|set| set >> bit & 1 == 1))
    }
}

#[derive(Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub permissions: [u8; 4],
    pub offset: u64,
    pub inode: u64,
    pub backing: Backing,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    MainStack,
    Vdso,
    Other,
}

/// A process's mappings, in order of address.
pub struct Maps(pub Vec<Mapping>);

impl Maps {
    pub fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(Mapping::parse).collect())
    }

    /// The mappings that start at or below `address`, nearest first.
    pub fn down_from(&self, address: u64) -> impl Iterator<Item = &Mapping> {
        let count = self.0.partition_point(|map| map.range.start <= address);
        self.0[..count].iter().rev()
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let nearest = self.down_from(address).next();
        nearest.filter(|map| map.range.contains(&address))
    }
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut words = line.split_ascii_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            permissions: words.next()?.as_bytes().try_into().ok()?,
            offset: hex(words.next()?)?,
            inode: words.nth(1)?.parse().ok()?,
            backing: match words.next() {
                None => Backing::Anonymous,
                Some("[stack]") => Backing::MainStack,
                Some("[vdso]") => Backing::Vdso,
                Some(_) => Backing::Other,
            },
        })
    }
}

/// A target's address space. It stays bound to the program that was running when it was opened.
///
/// Reads give `None` for any bad address, so a pointer from the target needs no other check.
pub struct Memory(pub File);

impl Memory {
    pub fn open(task: Task) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).open(task.path("mem"))?;
        Ok(Self(file))
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        read_at(&self.0, address)
    }

    /// Element `index` of an array at `base`.
    pub fn element<T: FromBytes + IntoBytes>(&self, base: u64, index: u64) -> Option<T> {
        self.read(base.checked_add(index.checked_mul(size_of::<T>() as u64)?)?)
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// A NUL-terminated string shorter than `PATH_MAX`.
    pub fn string(&self, address: u64) -> Option<Vec<u8>> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        // The read stops short at an unmapped page.
        let length = self.0.read_at(&mut bytes, address).ok()?;
        Some(bytes[..memchr::memchr(0, &bytes[..length])?].to_vec())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
