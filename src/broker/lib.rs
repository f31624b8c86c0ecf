//! Judges and performs the calls that the walls cannot judge.
//!
//! Landlock gives the command no right to write where a rule could apply. Such calls arrive here
//! over seccomp user notification, and each goes through the same steps:
//!
//! 1. `decode` copies the arguments, once. Nothing the caller does afterwards can change them.
//! 2. `resolve` turns names into descriptors and real paths, under the lock that keeps other
//!    brokers from moving them.
//! 3. `judge` asks the policy, and `report` tells of a refusal.
//! 4. The handler performs the call itself, on those descriptors.
//!
//! A call is resumed in the kernel only where the walls give a safe result whatever its arguments
//! have become. So a broker that is dead or deceived means fewer writes, never more.

#![cfg(target_os = "linux")]

mod aliases;
mod asking;
mod cache_state;
mod caches;
mod call;
mod caller;
mod connection;
mod cpu_affinity;
mod decode;
mod dispatch;
mod entries;
mod git;
mod handles;
mod hard_links;
mod held;
mod host;
mod inet;
mod job_control;
mod journal;
mod judge;
mod late_files;
mod link_counts;
mod lock;
mod lower_layer;
mod metadata;
mod moves;
mod object;
mod offers;
mod open;
mod paths;
mod pool;
pub mod process_tree;
mod report;
mod request;
mod resolve;
mod servers;
mod sockets;
mod spelling;
mod state;
mod stdio;
mod umask;
mod unix;
mod uplink;
mod views;
mod walk;

pub use aliases::Aliases;
pub use cache_state::Caches;
pub use held::shadows::{Holder, Holds, Scene};
pub use host::{Claims, Host};
pub use object::Inode;
pub use paths::open_real;
pub use pool::pool_size;
pub use state::Broker;
pub use stdio::Stdio;
pub use uplink::{Inward, Ports, Uplink};
pub use views::Views;
pub use walk::is_only_locked;
