//! A sorted map that takes a few dozen bytes for each of a million paths.
//!
//! Recent entries lie in an ordinary map, which is all that most sessions ever fill. The others are
//! packed in blocks, where a key is stored as what it adds to the one before, and a value as the
//! bytes in which it differs from the block's first. Neighbouring files are much alike.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::Inode;

/// The most entries in a block.
const BLOCK: usize = 32;
/// About what the recent entries may take, and what each takes besides its value.
const RECENT_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 96;

const INTACT: &str = "a block holds what was packed in it";

/// Entries are in the order of these bytes, which puts a directory before its contents.
pub trait Key {
    fn bytes(&self) -> Cow<'_, [u8]>;
}

/// For paths that are known to be clean.
impl Key for OsStr {
    fn bytes(&self) -> Cow<'_, [u8]> {
        self.as_bytes().into()
    }
}

/// Paths that are equal are the same key, however they are spelt.
impl Key for Path {
    fn bytes(&self) -> Cow<'_, [u8]> {
        let bytes = self.as_os_str().as_bytes();
        let mut names = bytes.split(|&byte| byte == b'/').skip(1);
        if names.any(|name| matches!(name, b"" | b".")) {
            let clean: PathBuf = self.components().collect();
            return clean.into_os_string().into_vec().into();
        }
        bytes.into()
    }
}

impl Key for Inode {
    fn bytes(&self) -> Cow<'_, [u8]> {
        let parts = [self.device, self.number].map(u64::to_be_bytes);
        parts.concat().into()
    }
}

pub trait Value: Clone + Serialize + DeserializeOwned {}

impl<V: Clone + Serialize + DeserializeOwned> Value for V {}

pub struct PackedMap<K: ?Sized, V> {
    blocks: Vec<Block>,
    /// No block has a later key. Most new keys are later.
    last: Vec<u8>,
    /// These override the blocks. `None` stands for a removal.
    recent: BTreeMap<Vec<u8>, Option<V>>,
    key: PhantomData<fn(&K)>,
}

/// A set of clean paths.
pub type PathSet = PackedMap<OsStr, ()>;

impl<K: ?Sized, V> Default for PackedMap<K, V> {
    fn default() -> Self {
        Self {
            blocks: Vec::new(),
            last: Vec::new(),
            recent: BTreeMap::new(),
            key: PhantomData,
        }
    }
}

impl<K: ?Sized, V: Clone> Clone for PackedMap<K, V> {
    fn clone(&self) -> Self {
        Self {
            blocks: self.blocks.clone(),
            last: self.last.clone(),
            recent: self.recent.clone(),
            key: PhantomData,
        }
    }
}

impl<K: Key + ?Sized, V: Value> PackedMap<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let key = key.bytes();
        match self.recent.get(&*key) {
            Some(value) => value.clone(),
            None => self.find(&key).map(Packed::value),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let key = key.bytes();
        if !self.blocks.is_empty() && !self.recent.contains_key(&*key) {
            let value = self.find(&key)?.value();
            self.put(key.to_vec(), Some(value));
        }
        self.recent.get_mut(&*key)?.as_mut()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        let key = key.bytes();
        let recent = self.recent.get(&*key);
        recent.map_or_else(|| self.find(&key).is_some(), Option::is_some)
    }

    pub fn insert(&mut self, key: &K, value: V) {
        self.put(key.bytes().into_owned(), Some(value));
    }

    /// Leaves a value that is there already, and says whether there was none.
    pub fn insert_new(&mut self, key: &K, value: V) -> bool {
        let is_new = !self.contains_key(key);
        if is_new {
            self.insert(key, value);
        }
        is_new
    }

    /// Changes the value at `key`, which starts as the default.
    pub fn update(&mut self, key: &K, change: impl FnOnce(&mut V))
    where
        V: Default,
    {
        if let Some(value) = self.get_mut(key) {
            return change(value);
        }
        let mut value = V::default();
        change(&mut value);
        self.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let key = key.bytes();
        let Some(packed) = self.find(&key) else {
            return self.recent.remove(&*key)?;
        };
        let old = self.recent.get(&*key).cloned();
        let old = old.unwrap_or_else(|| Some(packed.value()));
        self.put(key.into_owned(), None);
        old
    }

    /// It takes a look at each recent entry.
    pub fn len(&self) -> usize {
        let packed: usize = self.blocks.iter().map(|block| block.count).sum();
        let overridden = self.recent.keys().filter(|key| self.find(key).is_some());
        packed - overridden.count() + self.recent.values().flatten().count()
    }

    pub fn is_empty(&self) -> bool {
        self.recent.values().all(Option::is_none) && self.len() == 0
    }

    /// The number of blocks that start at or before `key`.
    fn blocks_up_to(&self, key: &[u8]) -> usize {
        self.blocks.partition_point(|block| *block.first <= *key)
    }

    fn find(&self, key: &[u8]) -> Option<Packed<'_>> {
        if *key > *self.last {
            return None;
        }
        let block = &self.blocks[self.blocks_up_to(key).checked_sub(1)?];
        let mut cursor = block.cursor();
        loop {
            let value = cursor.advance()?;
            match cursor.key[..].cmp(key) {
                Ordering::Less => {}
                order => return order.is_eq().then_some(value),
            }
        }
    }

    fn put(&mut self, key: Vec<u8>, value: Option<V>) {
        let most = match cfg!(debug_assertions) && self.blocks.len() < 3 {
            // The small trees of the tests get packed too.
            true => 4,
            false => RECENT_BYTES / (size_of::<V>() + ENTRY_BYTES),
        };
        if self.recent.len() >= most {
            self.pack();
        }
        self.recent.insert(key, value);
    }

    /// Moves the recent entries into the blocks, and rewrites only those that get any.
    fn pack(&mut self) {
        let encode = |value: V| postcard::to_stdvec(&value).expect("plain data can be encoded");
        if let Some((key, _)) = self.recent.last_key_value().filter(|it| *it.0 > self.last) {
            self.last.clone_from(key);
        }
        let mut recent = std::mem::take(&mut self.recent).into_iter().peekable();
        let mut blocks = std::mem::take(&mut self.blocks).into_iter().peekable();
        while recent.peek().is_some() {
            let block = blocks.next();
            let next = blocks.peek().map(|next| &next.first[..]);
            let is_here = |(key, _): &(Vec<u8>, _)| next.is_none_or(|next| key[..] < *next);
            if !recent.peek().is_some_and(is_here) {
                self.blocks.extend(block);
                continue;
            }
            let news = std::iter::from_fn(|| recent.next_if(is_here));
            let news = news.map(|(key, value)| (key, value.map(encode)));
            let olds = block.iter().flat_map(|it| it.entries(|old| old.bytes()));
            let all: Vec<_> = merge(olds, news, Ordering::Less).collect();
            let size = all.len().div_ceil(all.len().div_ceil(BLOCK).max(1));
            self.blocks.extend(all.chunks(size.max(1)).map(Block::new));
        }
        self.blocks.extend(blocks);
    }
}

impl<K: Key + AsRef<Path> + ?Sized, V: Value> PackedMap<K, V> {
    pub fn iter(&self) -> impl Iterator<Item = (PathBuf, V)> + use<'_, K, V> {
        let olds = self.blocks.iter().flat_map(Block::values);
        merge(olds, self.recent.iter().map(cloned), Ordering::Less).map(with_path)
    }

    pub fn iter_back(&self) -> impl Iterator<Item = (PathBuf, V)> + use<'_, K, V> {
        let olds = self.blocks.iter().flat_map(Block::values).rev();
        let news = self.recent.iter().rev().map(cloned);
        merge(olds, news, Ordering::Greater).map(with_path)
    }

    pub fn keys(&self) -> impl Iterator<Item = PathBuf> + use<'_, K, V> {
        let olds = self.blocks.iter().flat_map(|block| block.entries(|_| ()));
        let news = self.recent.iter();
        let news = news.map(|(key, value)| (key.clone(), value.as_ref().map(|_| ())));
        merge(olds, news, Ordering::Less).map(|entry| with_path(entry).0)
    }

    /// The entries beneath the directory `dir`, without its own.
    pub fn beneath(&self, dir: &K) -> impl Iterator<Item = (PathBuf, V)> + use<'_, K, V> {
        let dir = dir.bytes();
        let dir = dir.strip_suffix(b"/").unwrap_or(&dir);
        let [start, end] = [b'/', b'/' + 1].map(|byte| [dir, &[byte]].concat());
        let blocks = self.blocks_up_to(&start).saturating_sub(1)..self.blocks_up_to(&end);
        let range = (Bound::Excluded(start), Bound::Excluded(end));
        let news = self.recent.range(range.clone()).map(cloned);
        let olds = self.blocks[blocks].iter().flat_map(Block::values);
        let olds = olds.filter(move |(key, _)| std::ops::RangeBounds::contains(&range, key));
        merge(olds, news, Ordering::Less).map(with_path)
    }

    /// Frees each block once it has been passed.
    pub fn into_entries(self) -> impl Iterator<Item = (PathBuf, V)> + use<K, V> {
        let olds = self.blocks.into_iter().flat_map(|block| block.values());
        merge(olds, self.recent.into_iter(), Ordering::Less).map(with_path)
    }
}

impl<K: Key + ?Sized, P: AsRef<K>> FromIterator<P> for PackedMap<K, ()> {
    fn from_iter<I: IntoIterator<Item = P>>(keys: I) -> Self {
        let mut set = Self::default();
        keys.into_iter()
            .for_each(|key| set.insert(key.as_ref(), ()));
        set
    }
}

fn cloned<V: Clone>((key, value): (&Vec<u8>, &Option<V>)) -> (Vec<u8>, Option<V>) {
    (key.clone(), value.clone())
}

fn with_path<V>((key, value): (Vec<u8>, V)) -> (PathBuf, V) {
    (OsString::from_vec(key).into(), value)
}

/// `olds` as `news` change them. In both, each key compares to the next as `order` says.
fn merge<V>(
    olds: impl Iterator<Item = (Vec<u8>, V)>,
    news: impl Iterator<Item = (Vec<u8>, Option<V>)>,
    order: Ordering,
) -> impl Iterator<Item = (Vec<u8>, V)> {
    let (mut olds, mut news) = (olds.peekable(), news.peekable());
    std::iter::from_fn(move || {
        loop {
            let is_next =
                |(old, _): &(Vec<u8>, V)| news.peek().is_none_or(|(new, _)| old.cmp(new) == order);
            if let Some(old) = olds.next_if(is_next) {
                return Some(old);
            }
            let (key, value) = news.next()?;
            olds.next_if(|(old, _)| *old == key);
            if let Some(value) = value {
                return Some((key, value));
            }
        }
    })
}

#[derive(Clone)]
struct Block {
    first: Box<[u8]>,
    count: usize,
    /// The first value. Then for each entry how much of the last key it shares, the rest of its key,
    /// the length of its value, and the differences.
    bytes: Box<[u8]>,
}

/// A value in a block.
struct Packed<'a> {
    model: &'a [u8],
    length: usize,
    /// For each eight bytes, a mask of those that differ from the model, and then those.
    differences: &'a [u8],
}

struct Cursor<'a> {
    key: Vec<u8>,
    model: &'a [u8],
    rest: &'a [u8],
}

impl Block {
    fn new(entries: &[(Vec<u8>, Vec<u8>)]) -> Self {
        let (first, model) = &entries[0];
        let mut bytes = postcard::to_stdvec(model).expect(INTACT);
        let (mut last, mut differences) = (first, Vec::new());
        for (key, value) in entries {
            let shared = key.iter().zip(last).take_while(|(a, b)| a == b).count();
            differences.clear();
            let (mut mask, mut end) = (0, 0);
            for (index, &byte) in value.iter().enumerate() {
                if index % 8 == 0 {
                    mask = differences.len();
                    differences.push(0u8);
                }
                if model.get(index) != Some(&byte) {
                    differences[mask] |= 1 << (index % 8);
                    differences.push(byte);
                    end = differences.len();
                }
            }
            let entry = (shared, &key[shared..], value.len(), &differences[..end]);
            bytes = postcard::to_extend(&entry, bytes).expect(INTACT);
            last = key;
        }
        Self {
            first: first[..].into(),
            count: entries.len(),
            bytes: bytes[..].into(),
        }
    }

    fn cursor(&self) -> Cursor<'_> {
        let (model, rest) = postcard::take_from_bytes(&self.bytes).expect(INTACT);
        let key = self.first.to_vec();
        Cursor { key, model, rest }
    }

    fn entries<T>(&self, unpack: impl Fn(Packed<'_>) -> T) -> Vec<(Vec<u8>, T)> {
        let (mut cursor, mut entries) = (self.cursor(), Vec::with_capacity(self.count));
        while let Some(value) = cursor.advance() {
            entries.push((cursor.key.clone(), unpack(value)));
        }
        entries
    }

    fn values<V: Value>(&self) -> Vec<(Vec<u8>, V)> {
        self.entries(|packed| packed.value())
    }
}

impl<'a> Cursor<'a> {
    /// Moves on to the next key, and gives its value.
    fn advance(&mut self) -> Option<Packed<'a>> {
        let ((shared, end, length, differences), rest): ((usize, &[u8], _, _), _) =
            postcard::take_from_bytes(self.rest).ok()?;
        self.key.truncate(shared);
        self.key.extend_from_slice(end);
        self.rest = rest;
        Some(Packed {
            model: self.model,
            length,
            differences,
        })
    }
}

impl Packed<'_> {
    fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.model.to_vec();
        bytes.resize(self.length, 0);
        let mut differences = self.differences.iter().copied();
        for group in bytes.chunks_mut(8) {
            let mut mask = differences.next().unwrap_or(0);
            while mask != 0 {
                group[mask.trailing_zeros() as usize] = differences.next().expect(INTACT);
                mask &= mask - 1;
            }
        }
        bytes
    }

    fn value<V: Value>(self) -> V {
        postcard::from_bytes(&self.bytes()).expect(INTACT)
    }
}
