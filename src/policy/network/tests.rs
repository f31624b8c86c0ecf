use super::*;
use crate::Decision::{Allow, Ask, Deny};

fn rule(text: &str, layer: Layer) -> Rule {
    let mut rule = Rule::built_in("test", text);
    rule.origin.layer = layer;
    rule
}

fn policy(rules: &[(Decision, &str)]) -> NetworkPolicy {
    let mut policy = NetworkPolicy::default();
    for &(decision, text) in rules {
        policy.add(decision, text.parse().unwrap(), rule(text, Layer::User));
    }
    policy
}

fn decide<'a>(policy: &'a NetworkPolicy, target: &str) -> (Decision, &'a str) {
    let (host, port) = Host::with_port(target).unwrap();
    let verdict = policy.decide(&host, port);
    (verdict.decision, &verdict.rule.text)
}

#[test]
fn an_empty_policy_allows_nothing() {
    assert_eq!(decide(&policy(&[]), "a.test:443"), (Deny, "not listed"));
}

#[test]
fn deny_beats_ask_beats_allow_in_any_order() {
    let mut rules = [(Allow, "*.test"), (Ask, "*.b.test"), (Deny, "c.b.test")];
    for _ in 0..rules.len() {
        rules.rotate_left(1);
        let policy = policy(&rules);
        assert_eq!(decide(&policy, "a.test:1"), (Allow, "*.test"));
        assert_eq!(decide(&policy, "a.b.test:1"), (Ask, "*.b.test"));
        assert_eq!(decide(&policy, "c.b.test:1"), (Deny, "c.b.test"));
    }
}

#[test]
fn without_a_port_a_host_is_allowed_if_any_port_is() {
    let policy = policy(&[
        (Allow, "a.test:443"),
        (Allow, "b.test:22"),
        (Allow, "c.test"),
        (Deny, "*:22"),
    ]);
    assert_eq!(decide(&policy, "a.test").0, Allow);
    assert_eq!(decide(&policy, "b.test").0, Deny);
    assert_eq!(decide(&policy, "c.test").0, Allow);
    assert_eq!(decide(&policy, "c.test:22"), (Deny, "*:22"));
}

#[test]
fn a_guarded_address_needs_a_grant_that_means_it() {
    for (allow, target, expected) in [
        ("*", "10.0.0.1:80", Allow),
        ("*", "127.0.0.1:80", Deny),
        ("*", "localhost:80", Deny),
        ("*", "[64:ff9b::7f00:1]:80", Deny),
        ("0.0.0.0/0", "127.0.0.1:80", Deny),
        ("127.0.0.0/8", "127.0.0.1:80", Allow),
        ("localhost:80", "localhost:80", Allow),
        ("169.254.0.0/16", "169.254.1.1:80", Allow),
        ("169.254.0.0/16", "169.254.169.254:80", Deny),
        ("169.254.169.254", "169.254.169.254:80", Allow),
    ] {
        assert_eq!(
            decide(&policy(&[(Allow, allow)]), target).0,
            expected,
            "{allow} {target}"
        );
    }
}

#[test]
fn an_allowed_name_may_lead_to_an_intranet_but_not_to_this_machine() {
    let mut policy = policy(&[
        (Allow, "a.test"),
        (Allow, "10.0.0.0/8"),
        (Allow, "127.0.0.1:81"),
        (Deny, "10.6.0.0/16"),
    ]);
    policy.close_range("10.7.0.0/16".parse().unwrap(), rule("closed", Layer::User));
    let refusal = |address: &str, port| {
        let own = |address: IpAddr| address.to_string() == "10.0.0.2";
        let host = "a.test".parse().unwrap();
        let refusal = policy.refuse_address(&host, address.parse().unwrap(), port, own);
        refusal.map_or("", |verdict| &verdict.rule.text)
    };
    assert_eq!(refusal("192.168.0.1", 80), "");
    assert_eq!(refusal("127.0.0.1", 81), "");
    assert!(refusal("127.0.0.1", 80).starts_with("loopback"));
    assert!(refusal("10.0.0.2", 80).starts_with("this machine"));
    assert_eq!(refusal("10.6.0.1", 80), "10.6.0.0/16");
    assert_eq!(refusal("64:ff9b::10.6.0.1", 80), "10.6.0.0/16");
    assert_eq!(refusal("10.7.0.1", 80), "closed");
}

#[test]
fn the_managed_lock_drops_other_allows_and_keeps_denies() {
    let mut policy = policy(&[(Allow, "early.test"), (Deny, "x.corp.test")]);
    policy.lock_to_managed(rule("true", Layer::Managed));
    policy.add(
        Allow,
        "late.test".parse().unwrap(),
        rule("late", Layer::Flag),
    );
    policy.add(
        Allow,
        "*.corp.test".parse().unwrap(),
        rule("corp", Layer::Managed),
    );
    assert_eq!(decide(&policy, "early.test").0, Deny);
    assert_eq!(decide(&policy, "late.test").0, Deny);
    assert_eq!(decide(&policy, "x.corp.test").0, Deny);
    assert_eq!(decide(&policy, "y.corp.test").0, Allow);
}

#[test]
fn following_a_remedy_allows_the_connection() {
    for target in [
        "a.test:443",
        "a.test:22",
        "127.0.0.1:80",
        "[::1]:80",
        "[2001:db8::1]:443",
    ] {
        let (host, port) = Host::with_port(target).unwrap();
        let empty = policy(&[]);
        let remedy = empty.remedy(&host, port, empty.decide(&host, port));
        let entry = remedy.split([' ', ',']).nth(1).unwrap().trim_matches('\'');
        assert_eq!(
            decide(&policy(&[(Allow, entry)]), target).0,
            Allow,
            "{remedy}"
        );
    }
}

#[test]
fn a_read_grant_opens_the_connection_and_not_every_request() {
    let mut policy = policy(&[]);
    let reads = Requests::new(Methods::Read, Some("/simple/**"));
    policy.add_for_requests(
        Allow,
        "a.test".parse().unwrap(),
        reads,
        rule("reads", Layer::User),
    );
    let host = "a.test".parse().unwrap();
    assert_eq!(decide(&policy, "a.test:443").0, Allow);
    assert!(policy.needs_reading(&host, 443).is_some());
    for (method, path, expected) in [
        ("GET", "/simple/x", Allow),
        ("PUT", "/simple/x", Deny),
        ("GET", "/upload", Deny),
    ] {
        let verdict = policy.decide_request(&host, 443, &Request::new(method, path));
        assert_eq!((verdict.decision, &*verdict.rule.text), (expected, "reads"));
    }
}
