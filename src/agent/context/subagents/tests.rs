use super::*;

#[test]
fn a_header_reads_the_same_however_it_is_written() {
    let plain =
        parse("---\nname: a\ndescription: Use when: x\ntools: Read, Grep\n---\nGo.").unwrap();
    assert!(plain.1.may_use("Grep") && !plain.1.may_use("Bash"));
    for header in [
        "name: \"a\"\ndescription: 'Use when: x'\ntools: [\"Read\", 'Grep',]",
        "# mine\nName: a # short\ndescription: >-\n  Use when:\n  x\ntools:\n  - Read\n  - Grep\n",
        "name:\ta  \ndescription: Use when: x\ntools:\n- Read\n- Grep",
    ] {
        assert_eq!(
            parse(&format!("\n--- \n{header}\n---\n\nGo.\n")).unwrap(),
            plain,
            "{header}"
        );
    }
    assert!(load::BUILT_IN.iter().all(|text| parse(text).is_ok()));
}

#[test]
fn a_rule_in_a_list_of_tools_errs_towards_less() {
    let kind = |line| {
        parse(&format!("---\nname: a\ndescription: b\n{line}\n---"))
            .unwrap()
            .1
    };
    assert!(!kind("tools: Bash(git *)").may_use("Bash"));
    assert!(!kind("tools: Bash(git * x)").may_use("Write"));
    assert!(!kind("disallowedTools: Bash(rm *)").may_use("Bash"));
    assert!(!kind("tools: []").may_use("Read"));
    assert!(kind("tools: mcp__db").may_use("mcp__db__query"));
}

#[test]
fn a_restriction_holds_however_it_is_typed_or_the_file_is_left_out() {
    let kind = |about, line| parse(&format!("---\nname: a\ndescription: {about}\n{line}\n---"));
    for about in [
        "b",
        "Use when: x",
        ">\n  b",
        "Like so:\nuser: \"hi\"\n<example>",
    ] {
        assert!(kind(about, "color: red").unwrap().1.may_use("Bash"));
        for line in [
            "disallowedTools: bash, write",
            "disallowedTools: Write; Bash",
            "disallowedTools: Write|Bsah",
            "disallowedTools: [Write,\u{a0}“Bash”",
            "disallowedTools:\n\t- Write\n\t- Bash",
            "disallowedTools: Bash\ndisallowedTools: Write",
            "disalowed-tools: Bash",
            "\"tools\": Read",
            "  tools: Read",
            "tools:Read",
            "tools = Read",
            "tools: Read # not Bash",
            "tools: Read, Bash (git *)",
            "allowed-tools: read",
            "metadata:\n  tools: Read",
        ] {
            let kind = kind(about, line).unwrap().1;
            assert!(
                !kind.may_use("Bash") && kind.may_use("Read"),
                "{about} {line}"
            );
        }
        assert!(kind(about, "permissionMode: Plan").unwrap().1.only_reads);
        assert!(kind(about, "tools: *").unwrap().1.may_use("Bash"));
        for line in [
            "permissionMode: read-only",
            "\u{1b}[32mtools: Read\u{1b}[0m",
            "tools:\n  bash: false",
            "permission:\n  bash: deny",
            "hooks:\n  PreToolUse:\n    - matcher: Bash",
        ] {
            assert!(kind(about, line).is_err(), "{about} {line}");
        }
    }
}

#[test]
fn deep_nesting_and_aliases_lose_no_restriction() {
    let aliases = "a: &a [x, x]\nb: &b [*a, *a]\nc: [*b, *b]".to_owned();
    for other in [aliases, format!("a: {}", "[".repeat(100_000))] {
        let text = format!("---\nname: a\n{other}\ndescription: b\ntools: Read\n---");
        assert!(!parse(&text).unwrap().1.may_use("Bash"));
    }
}
