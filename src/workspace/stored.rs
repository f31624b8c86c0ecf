//! The framing of every file that this module stores: a line that names the format and its
//! version, then postcard.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Doing, Error};

/// How much of a large file is in memory at a time.
const CHUNK: usize = 64 << 10;

pub struct Format(pub &'static str);

impl Format {
    /// The bytes after the first line, if that line is this format's.
    pub fn body<'a>(&self, bytes: &'a [u8], path: &Path) -> Result<&'a [u8], Error> {
        let body = bytes.strip_prefix(self.0.as_bytes());
        body.ok_or_else(|| Error::Format(path.to_owned()))
    }

    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<T, Error> {
        let bytes = fs::read(path).doing("read", path)?;
        postcard::from_bytes(self.body(&bytes, path)?).map_err(|_| Error::Format(path.to_owned()))
    }

    /// For a file that is not written until there is something to keep.
    pub fn read_or_default<T: DeserializeOwned + Default>(&self, path: &Path) -> Result<T, Error> {
        match path.exists() {
            true => self.read(path),
            false => Ok(T::default()),
        }
    }

    /// Writes the whole file or, if killed, none of it.
    pub fn write(&self, path: &Path, value: &impl Serialize) -> Result<(), Error> {
        let bytes = postcard::to_extend(value, self.0.as_bytes().to_vec());
        let bytes = bytes.map_err(io::Error::other).doing("write", path)?;
        cordon_files::replace(path, &bytes).doing("write", path)
    }

    /// As [`Self::read`], for a file that is taken a value at a time.
    pub fn open<'a>(&self, path: &'a Path) -> Result<Source<'a>, Error> {
        let mut source = Source {
            file: File::open(path).doing("read", path)?,
            path,
            bytes: Vec::new(),
            taken: 0,
        };
        source.refill()?;
        self.body(&source.bytes, path)?;
        source.taken = self.0.len();
        Ok(source)
    }

    /// As [`Self::write`], for a file that `fill` gives a value at a time.
    pub fn write_with(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut Sink<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let written = cordon_files::replace_at(rustix::fs::CWD, path, |file| {
            let bytes = self.0.as_bytes().to_vec();
            let mut sink = Sink { file, bytes };
            fill(&mut sink)?;
            sink.file.write_all(&sink.bytes)
        });
        written.map(drop).doing("write", path)
    }
}

pub struct Source<'a> {
    file: File,
    path: &'a Path,
    bytes: Vec<u8>,
    taken: usize,
}

impl Source<'_> {
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        loop {
            let rest = &self.bytes[self.taken..];
            match postcard::take_from_bytes(rest).map(|(value, rest)| (value, rest.len())) {
                Ok((value, left)) => {
                    self.taken = self.bytes.len() - left;
                    return Ok(value);
                }
                Err(postcard::Error::DeserializeUnexpectedEnd) if self.refill()? => {}
                Err(_) => return Err(Error::Format(self.path.to_owned())),
            }
        }
    }

    /// Says whether there was more.
    fn refill(&mut self) -> Result<bool, Error> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let mut more = (&self.file).take(CHUNK.max(self.bytes.len()) as u64);
        Ok(more.read_to_end(&mut self.bytes).doing("read", self.path)? > 0)
    }
}

pub struct Sink<'a> {
    file: &'a mut File,
    bytes: Vec<u8>,
}

impl Sink<'_> {
    pub fn put(&mut self, value: &impl Serialize) -> io::Result<()> {
        postcard::to_io(value, &mut self.bytes).map_err(io::Error::other)?;
        if self.bytes.len() >= CHUNK {
            self.file.write_all(&self.bytes)?;
            self.bytes.clear();
        }
        Ok(())
    }
}

/// Makes a directory of the state folder, which only the user may enter.
pub fn make_dir(dir: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700);
    builder.create(dir).doing("create", dir)
}

/// The entries of a directory, in order of name. One that is missing has none.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let listing = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.doing("list", dir)?,
    };
    let paths: io::Result<Vec<_>> = listing.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.doing("list", dir)?;
    paths.sort();
    Ok(paths)
}

/// Eight hexadecimal digits.
pub fn random_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:08x}", RandomState::new().hash_one(0) as u32)
}

/// Serde refuses a `PathBuf` that is not UTF-8, but takes any `OsString`.
pub mod path {
    use super::*;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}

/// As [`path`], for a list.
pub mod paths {
    use super::*;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        let paths = Vec::<OsString>::deserialize(from)?;
        Ok(paths.into_iter().map(PathBuf::from).collect())
    }
}
