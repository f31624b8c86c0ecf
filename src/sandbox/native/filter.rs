//! Compiles `sandbox-profiles/linux-syscalls.toml` to a seccomp program.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use libc::sock_filter;
use serde::Deserialize;
use syscalls::Sysno;

const TEXT: &str = include_str!("../../../sandbox-profiles/linux-syscalls.toml");
static PROFILE: LazyLock<Result<Profile, toml::de::Error>> = LazyLock::new(|| toml::from_str(TEXT));

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// Offsets in `seccomp_data`. On these little-endian machines an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Something about the session that switches rules on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    UnwatchedReads,
    UnscopedSignals,
    UnscopedDatagrams,
    PublishedServers,
    NoCapabilities,
    SharedHost,
    SharedSignals,
    NoBroker,
    UnjudgedSockets,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Profile {
    newest: String,
    rule: Vec<Rule>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    calls: Vec<String>,
    #[serde(rename = "if")]
    condition: Option<Condition>,
    #[serde(default)]
    when: Vec<Test>,
    action: Action,
    #[serde(rename = "reason")]
    _reason: serde::de::IgnoredAny,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    arg: u32,
    mask: Option<u32>,
    is: Vec<u32>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Action {
    #[serde(rename = "allow")]
    Allow,
    #[serde(rename = "broker")]
    Broker,
    #[serde(rename = "pretend")]
    Pretend,
    Eperm,
    Enosys,
    Enotty,
    Eafnosupport,
}

impl Action {
    fn code(self) -> u32 {
        let fail = |errno: i32| libc::SECCOMP_RET_ERRNO | errno as u32;
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Broker => libc::SECCOMP_RET_USER_NOTIF,
            Self::Pretend => fail(0),
            Self::Eperm => fail(libc::EPERM),
            Self::Enosys => fail(libc::ENOSYS),
            Self::Enotty => fail(libc::ENOTTY),
            Self::Eafnosupport => fail(libc::EAFNOSUPPORT),
        }
    }
}

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

fn statement(code: u16, k: u32) -> sock_filter {
    sock_filter {
        code,
        jt: 0,
        jf: 0,
        k,
    }
}

/// Skips `yes` or `no` instructions.
fn jump(code: u16, k: u32, yes: usize, no: usize) -> Result<sock_filter, String> {
    let short = |distance| u8::try_from(distance).map_err(|_| "a jump is too long".to_owned());
    Ok(sock_filter {
        code,
        jt: short(yes)?,
        jf: short(no)?,
        k,
    })
}

/// Does the part of [`compile`] that needs no plan, for a process that has time to spare.
pub fn prepare() {
    LazyLock::force(&PROFILE);
}

/// The program for a session of which `conditions` hold.
pub fn compile(conditions: &[Condition]) -> Result<Vec<sock_filter>, String> {
    let mut profile: Profile = PROFILE.clone().map_err(|error| error.to_string())?;
    for rule in &mut profile.rule {
        if matches!(rule.action, Action::Broker) && conditions.contains(&Condition::NoBroker) {
            rule.action = Action::Allow;
        }
    }
    let newest: Sysno = profile
        .newest
        .parse()
        .map_err(|()| "`newest` is no system call")?;
    let mut calls: BTreeMap<u32, Vec<&Rule>> = BTreeMap::new();
    for rule in profile
        .rule
        .iter()
        .filter(|rule| rule.condition.is_none_or(|c| conditions.contains(&c)))
    {
        for number in rule
            .calls
            .iter()
            .filter_map(|name| name.parse::<Sysno>().ok())
        {
            calls.entry(number.id() as u32).or_default().push(rule);
        }
    }
    let unknown = statement(RETURN, Action::Enosys.code());
    // An x32 call has the same architecture, and a number with a high bit set.
    let mut program = vec![
        statement(LOAD, ARCH),
        jump(IF_EQUAL, AUDIT_ARCH, 1, 0)?,
        unknown,
        statement(LOAD, NUMBER),
        jump(IF_ABOVE, newest.id() as u32, 0, 1)?,
        unknown,
    ];
    program.extend(search(&Vec::from_iter(calls))?);
    Ok(program)
}

pub fn allow_all() -> [sock_filter; 1] {
    [statement(RETURN, Action::Allow.code())]
}

/// Sends the broker each private, writable mapping of more than `bytes`. `RLIMIT_DATA` would refuse
/// it all the same, but tell nobody.
pub fn report_mappings_over(bytes: u64, program: &mut Vec<sock_filter>) {
    const IF_ANY: u16 = (libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K) as u16;
    let test = |code, k, jt, jf| sock_filter { code, jt, jf, k };
    let (high, low) = ((bytes >> 32) as u32, bytes as u32);
    // Every failed test jumps past the last line.
    let check = [
        statement(LOAD, ARCH),
        test(IF_EQUAL, AUDIT_ARCH, 0, 12),
        statement(LOAD, NUMBER),
        test(IF_EQUAL, Sysno::mmap.id() as u32, 0, 10),
        statement(LOAD, ARGUMENTS + 8 * 2),
        test(IF_ANY, libc::PROT_WRITE as u32, 0, 8),
        statement(LOAD, ARGUMENTS + 8 * 3),
        test(IF_ANY, libc::MAP_SHARED as u32, 6, 0),
        statement(LOAD, ARGUMENTS + 8 + 4),
        test(IF_ABOVE, high, 3, 0),
        test(IF_EQUAL, high, 0, 3),
        statement(LOAD, ARGUMENTS + 8),
        test(IF_ABOVE, low, 0, 1),
        statement(RETURN, Action::Broker.code()),
    ];
    program.splice(..0, check);
}

/// A binary search by call number. The kernel runs the program for every number as it installs it.
fn search(calls: &[(u32, Vec<&Rule>)]) -> Result<Vec<sock_filter>, String> {
    const SKIP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
    let mut code = Vec::new();
    if calls.len() > 8 {
        let (low, high) = calls.split_at(calls.len() / 2);
        let below = search(low)?;
        code.extend([
            jump(IF_ABOVE, high[0].0 - 1, 0, 1)?,
            statement(SKIP, below.len() as u32),
        ]);
        code.extend(below);
        code.extend(search(high)?);
        return Ok(code);
    }
    for (number, rules) in calls {
        let mut body = Vec::new();
        for rule in rules {
            body.extend(rule_code(rule)?);
        }
        if rules.last().is_some_and(|rule| !rule.when.is_empty()) {
            body.push(statement(RETURN, Action::Allow.code()));
        }
        code.push(jump(IF_EQUAL, *number, 0, body.len())?);
        code.extend(body);
    }
    code.push(statement(RETURN, Action::Allow.code()));
    Ok(code)
}

/// Returns the rule's action, or runs off its end. Built from the last test backwards.
fn rule_code(rule: &Rule) -> Result<Vec<sock_filter>, String> {
    let mut rest = vec![statement(RETURN, rule.action.code())];
    for test in rule.when.iter().rev() {
        let mut code = vec![statement(LOAD, ARGUMENTS + 8 * test.arg)];
        code.extend(test.mask.map(|mask| statement(AND, mask)));
        for (index, &value) in test.is.iter().enumerate() {
            let others = test.is.len() - index - 1;
            code.push(jump(
                IF_EQUAL,
                value,
                others,
                if others == 0 { rest.len() } else { 0 },
            )?);
        }
        code.append(&mut rest);
        rest = code;
    }
    Ok(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the program as the kernel would.
    fn run(conditions: &[Condition], arch: u32, number: u32, args: [u32; 3]) -> u32 {
        let program = compile(conditions).unwrap();
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            at += 1;
            match (code, k) {
                (LOAD, NUMBER) => value = number,
                (LOAD, ARCH) => value = arch,
                (LOAD, _) => value = args[((k - ARGUMENTS) / 8) as usize],
                (AND, _) => value &= k,
                (IF_EQUAL, _) => at += usize::from(if value == k { jt } else { jf }),
                (IF_ABOVE, _) => at += usize::from(if value > k { jt } else { jf }),
                (RETURN, _) => return k,
                _ => at += k as usize,
            }
        }
    }

    fn check(conditions: &[Condition], call: Sysno, args: [i32; 3], expected: Action) {
        let code = run(
            conditions,
            AUDIT_ARCH,
            call.id() as u32,
            args.map(|arg| arg as u32),
        );
        assert_eq!(code, expected.code(), "{call} {args:?}");
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_profile_names_only_real_calls() {
        let profile: Profile = PROFILE.clone().unwrap();
        for name in profile.rule.iter().flat_map(|rule| &rule.calls) {
            assert!(name.parse::<Sysno>().is_ok(), "{name}");
        }
    }

    #[test]
    fn other_tables_and_newer_calls_do_not_exist() {
        let read = Sysno::read.id() as u32;
        assert_eq!(run(&[], AUDIT_ARCH, read, [0; 3]), Action::Allow.code());
        for (arch, number) in [
            (0x4000_0003, read),
            (AUDIT_ARCH, read | 0x4000_0000),
            (AUDIT_ARCH, 470),
        ] {
            assert_eq!(run(&[], arch, number, [0; 3]), Action::Enosys.code());
        }
    }

    #[test]
    fn only_a_pure_read_passes_the_broker_and_only_when_unwatched() {
        let unwatched = [Condition::UnwatchedReads];
        check(&[], Sysno::openat, [0, 0, libc::O_RDONLY], Action::Broker);
        check(&[], Sysno::openat, [0, 0, libc::O_PATH], Action::Allow);
        check(
            &unwatched,
            Sysno::openat,
            [0, 0, libc::O_DIRECTORY | libc::O_CLOEXEC],
            Action::Allow,
        );
        for flags in [
            libc::O_WRONLY,
            libc::O_RDWR,
            libc::O_CREAT,
            libc::O_TRUNC,
            libc::O_TMPFILE,
        ] {
            check(&unwatched, Sysno::openat, [0, 0, flags], Action::Broker);
        }
    }

    #[test]
    fn older_kernels_get_the_rules_that_stand_in_for_landlock() {
        let older = [Condition::UnscopedDatagrams, Condition::UnscopedSignals];
        let datagram = [libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0];
        check(&older, Sysno::socketpair, datagram, Action::Eperm);
        check(&[], Sysno::socketpair, datagram, Action::Allow);
        check(
            &older,
            Sysno::socket,
            [libc::AF_UNIX, libc::SOCK_STREAM, 0],
            Action::Allow,
        );
        check(
            &older,
            Sysno::socket,
            [libc::AF_INET, libc::SOCK_DGRAM, 0],
            Action::Allow,
        );
        check(
            &older,
            Sysno::socket,
            [libc::AF_VSOCK, libc::SOCK_STREAM, 0],
            Action::Eafnosupport,
        );
        check(&older, Sysno::kill, [0, 15, 0], Action::Broker);
        check(&older, Sysno::kill, [7, 15, 0], Action::Allow);
        check(&[], Sysno::kill, [0, 15, 0], Action::Allow);
    }
}
