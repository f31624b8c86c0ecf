//! Takes each call from the kernel to its handler, and the handler's reply back.

use std::os::fd::AsFd;

use cordon_audit::Event;
use cordon_sys::seccomp::Notification;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::call::Call;
use super::cpu_affinity::Pinned;
use super::decode::decode;
use super::pool::{Pool, Worker};
use super::request::{Reply, Request};
use super::state::Broker;
use super::{entries, held, host, inet, job_control, metadata, moves, open, sockets};

impl Broker {
    /// Starts answering calls, on threads that run until the process ends.
    pub fn start(self) -> std::io::Result<()> {
        Pool::start(self, answer)
    }
}

fn answer(broker: &Broker, worker: &Worker, notification: &Notification) {
    let (listener, id) = (&broker.listener, notification.id);
    let caller = Pid::from_raw(notification.thread as i32);
    let reply = caller.ok_or(Errno::SRCH).and_then(|thread| {
        let mut request = Request {
            broker,
            worker,
            id,
            thread,
            operation: "",
            holding: Default::default(),
        };
        let mut met_read_only = false;
        loop {
            let call = decode(&request, notification)?;
            request.operation = call.operation();
            let reply = held::answer(&request, call, || decode(&request, notification), handle);
            // A cache folder may have got its mount since the call's names were resolved.
            let is_stale =
                matches!(reply, Err(Errno::ROFS)) && !std::mem::replace(&mut met_read_only, true);
            if !worker.names_lock.must_repeat()
                && !request.is_allowed_after_all(reply.is_err())
                && !is_stale
            {
                break reply;
            }
        }
    });
    // An answer fails only if the caller has been killed.
    let _ = match reply {
        Ok(Reply::Done) => listener.answer(id, Ok(0)),
        Ok(Reply::Resume) => listener.resume(id),
        Ok(Reply::File {
            file,
            close_on_exec,
        }) => {
            let pinned = [None, caller].map(Pinned::here);
            let number = listener.add_fd(id, file.as_fd(), close_on_exec);
            drop(pinned);
            // Before the answer: while this copy is open, executing the file gives ETXTBSY.
            drop(file);
            listener.answer(id, number.map(i64::from).map_err(Errno::raw_os_error))
        }
        Err(errno) => listener.answer(id, Err(errno.raw_os_error())),
    };
}

fn handle(request: &Request<'_>, call: Call) -> Result<Reply> {
    match call {
        Call::Open { name, flags, mode } => open::open(request, &name, flags, mode),
        Call::Make { name, node } => entries::make(request, &name, &node),
        Call::Remove { name, flags } => entries::remove(request, &name, flags),
        Call::Rename { from, to, flags } => super::offers::rename(request, &from, &to)
            .unwrap_or_else(|| moves::rename(request, &from, &to, flags)),
        Call::Link { from, to } => moves::link(request, &from, &to),
        Call::Alter { subject, change } => metadata::alter(request, &subject, &change),
        Call::Socket { family, kind } => sockets::make(request, family, kind),
        Call::Bind { socket, address } => sockets::bind(request, socket, &address),
        Call::Connect { socket, address } => sockets::connect(request, socket, &address),
        Call::Listen { socket, backlog } => match &request.broker.host {
            Some(host) => host::net::listen(request, host, socket, backlog),
            None => inet::listen(request, socket, backlog),
        },
        Call::TakeTerminal { group } => job_control::take_terminal(request, group),
        Call::Kill { target, signal } => match request.broker.host {
            Some(_) => host::signals::kill(request, target, signal),
            None => job_control::signal_own_group(request, signal),
        },
        Call::SignalOne { target } => host::signals::to_one(target),
        Call::Begin => super::late_files::await_masks(request),
        Call::Oversize => {
            if let Some(limit) = &request.broker.limits.memory_mib {
                request.report(Event::limit(
                    limit,
                    "a larger allocation was refused".into(),
                ));
            }
            Err(Errno::NOMEM)
        }
        Call::Nothing => Ok(Reply::Done),
    }
}
