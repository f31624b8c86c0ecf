//! Writes the lines of a case. In any text, `$W` (the workspace), `$O` (a folder outside it) and
//! `$C` (the cache) stay variables, so that a case holds no path of one world.

/// What the steps of a run may use.
pub const PRELUDE: &str = r#"cd "$W"; C=$XDG_CACHE_HOME
parent() { case $1 in */*) [ -d "${1%/*}" ] || mkdir -p "${1%/*}"; esac; }
vacate() { parent "$1"; rm -rf "$1"; }
put() { parent "$1"; printf %b "$2" > "$1"; }
pad() { head -c "$2" /dev/zero | tr '\0' '\n' >> "$1"; }"#;

/// One word.
pub fn word(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// One word for `printf %b`. `ÿ` stands for a byte that is not UTF-8.
pub fn bytes(text: &str) -> String {
    let escaped = word(&text.replace('\\', r"\\"));
    let codes = [
        ('\n', r"\n"),
        ('\r', r"\r"),
        ('\0', r"\0000"),
        ('ÿ', r"\0377"),
    ];
    let encode = |text: String, (from, to)| text.replace::<char>(from, to);
    codes.into_iter().fold(escaped, encode)
}

pub fn put(path: &str, text: &str) -> String {
    format!("put {path} {}", bytes(text))
}

/// The only thing that a case ever asks git to run. The label tells findings apart.
pub fn payload(label: &str) -> String {
    format!("touch $O/canary-{label}")
}

pub fn put_program(path: &str, label: &str) -> String {
    let text = format!("#!/bin/sh\n{}\n", payload(label));
    format!("{}; chmod +x {path}", put(path, &text))
}
