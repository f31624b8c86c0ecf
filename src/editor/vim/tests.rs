//! A seeded table of key sequences, which the real vim plays too.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::*;

const CASES: usize = 3000;
const WORDS: [&str; 24] = [
    "a",
    "banana",
    "foo_bar",
    "x.y",
    "Hello",
    "don't",
    "--",
    "f(a, b)",
    "(on (in) to)",
    "()",
    "[1, 2]",
    "{ a }",
    "<tag>",
    "\"two words\"",
    "\"\"",
    "'it'",
    "`ls`",
    "naïve",
    "日本語",
    "です",
    "🙂",
    " ",
    "{\n  body\n}",
    "(a\nb)",
];
const MOTIONS: &str = "h l j k w b e W B E 0 ^ $ gg G gj gk fa Fa ta Ta fo To f. ; ,";
const OBJECTS: &str = "w w W \" ' ` ( ) b [ { B <";
const OTHERS: &str = "x X D C s S Y p P p P J ~ rz r語 . . . i a I A o O";
/// It plays each command by itself, since `:normal` drops all that follows a failure.
const SCRIPT: &str = r#"
set nocompatible encoding=utf-8 shiftwidth=2 expandtab nojoinspaces columns=1000 noswapfile undolevels=-1
let results = []
for case in json_decode(join(readfile('cases.json')))
  enew!
  call setline(1, split(case.text, "\n", 1))
  execute "normal! gg0i\<Esc>"
  let states = []
  for keys in case.keys
    call feedkeys(keys, 'ntx')
    " Vim tells a buffer with no line from one with an empty line. A prompt cannot.
    call setline(1, getline(1))
    call add(states, [join(getline(1, '$'), "\n"), line('.'), col('.')])
  endfor
  call add(results, states)
endfor
call writefile([json_encode(results)], 'results.json')
quitall!
"#;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn pick(&mut self, choices: &'static str) -> &'static str {
        let choices: Vec<_> = choices.split(' ').collect();
        choices[self.below(choices.len())]
    }

    fn text(&mut self) -> String {
        let lines = (0..=self.below(4)).map(|_| {
            let words: Vec<_> = (0..self.below(6))
                .map(|_| WORDS[self.below(WORDS.len())])
                .collect();
            " ".repeat(self.below(8).saturating_sub(4)) + &words.join(" ")
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn counted(&mut self, keys: &str) -> String {
        match self.below(12) {
            count @ 2..=4 if keys != "0" => format!("{count}{keys}"),
            _ => keys.to_owned(),
        }
    }

    fn command(&mut self) -> String {
        let (operator, motion) = (self.pick("d d d c c y y > <"), self.pick(MOTIONS));
        let keys = match self.below(10) {
            0..=3 => motion.to_owned(),
            4..=5 => operator.to_owned() + &self.counted(motion),
            6 => [operator, self.pick("i a"), self.pick(OBJECTS)].concat(),
            7 if self.below(2) == 0 => operator.repeat(2),
            _ => self.pick(OTHERS).to_owned(),
        };
        self.counted(&keys)
    }
}

fn normal_mode(text: &str) -> (Vim, Buffer) {
    let (mut vim, mut buffer) = (Vim::default(), Buffer::default());
    buffer.insert(text);
    buffer.move_to(0);
    vim.escape(&mut buffer);
    (vim, buffer)
}

fn play(vim: &mut Vim, buffer: &mut Buffer, keys: &str, columns: usize) {
    for key in keys.chars() {
        match key {
            '\x1b' => vim.escape(buffer),
            key if vim.is_normal() => vim.press(buffer, key, columns),
            key => buffer.insert(&key.to_string()),
        }
    }
}

/// A case, and the text and the cursor after each of its commands.
fn case(random: &mut Random) -> (Value, Vec<Value>) {
    let text = random.text();
    let (mut vim, mut buffer) = normal_mode(&text);
    let (mut played, mut states) = (Vec::new(), Vec::new());
    // So that `;`, `p` and `.` have the same things to repeat in both.
    let mut keys = "i".to_owned();
    let mut opening = ["yy", "Fa"].into_iter().map(str::to_owned);
    for _ in 0..10 {
        play(&mut vim, &mut buffer, &keys, usize::MAX);
        if !vim.is_normal() {
            let typed = if played.is_empty() {
                ""
            } else {
                random.pick("new é) a\nb ")
            };
            keys += &format!("{typed}\x1b");
            play(&mut vim, &mut buffer, &format!("{typed}\x1b"), usize::MAX);
        }
        let line = buffer.text()[..buffer.cursor()].split('\n').count();
        states.push(json!([
            buffer.text(),
            line,
            buffer.cursor() - buffer.line_start() + 1
        ]));
        let next = opening.next().unwrap_or_else(|| random.command());
        played.push(std::mem::replace(&mut keys, next));
    }
    (json!({"text": text, "keys": played}), states)
}

#[test]
fn vim_mode_agrees_with_the_real_vim() {
    let mut random = Random(22);
    let (cases, ours): (Vec<_>, Vec<_>) = (0..CASES).map(|_| case(&mut random)).unzip();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cases.json"), json!(cases).to_string()).unwrap();
    std::fs::write(folder.path().join("play.vim"), SCRIPT).unwrap();
    Command::new("vim")
        .args(["-u", "NONE", "-i", "NONE", "--not-a-term", "-S", "play.vim"])
        .current_dir(&folder)
        .stdin(Stdio::null())
        .output()
        .expect("vim is installed: run ci/setup");
    let results = std::fs::read(folder.path().join("results.json")).unwrap();
    let theirs: Vec<Vec<Value>> = serde_json::from_slice(&results).unwrap();
    assert_eq!(theirs.len(), CASES);

    let difference = |((case, ours), theirs): ((&Value, &Vec<Value>), &Vec<Value>)| {
        let step = ours
            .iter()
            .zip(theirs)
            .position(|(ours, theirs)| ours != theirs)?;
        let keys = json!(case["keys"].as_array()?[..=step]);
        let (before, ours, theirs) = (&ours[step.saturating_sub(1)], &ours[step], &theirs[step]);
        Some(format!(
            "{keys}\n  from {before}\n  ours {ours}\n  vim  {theirs}"
        ))
    };
    let mut differences: Vec<_> = cases
        .iter()
        .zip(&ours)
        .zip(&theirs)
        .filter_map(difference)
        .collect();
    differences.sort_by_key(String::len);
    let count = differences.len();
    assert!(
        count == 0,
        "{count} cases differ:\n{}",
        differences[..count.min(40)].join("\n")
    );
}

#[test]
fn a_change_is_one_step_of_undo() {
    let (mut vim, mut buffer) = normal_mode("one two three");
    play(&mut vim, &mut buffer, "cwfirst word\x1bw.u", 80);
    assert_eq!(buffer.text(), "first word two three");
    play(&mut vim, &mut buffer, "u", 80);
    assert_eq!(buffer.text(), "one two three");
    play(&mut vim, &mut buffer, "2\x12", 80);
    assert_eq!(buffer.text(), "first word first word three");
}

#[test]
fn gj_moves_by_the_rows_on_the_screen_and_counts_stop_at_ten_thousand() {
    let (mut vim, mut buffer) = normal_mode("one two three");
    play(&mut vim, &mut buffer, "lgjx", 8);
    assert_eq!(buffer.text(), "one two tree");
    play(&mut vim, &mut buffer, "dd99999999999999999999999ix\x1b", 8);
    assert_eq!(buffer.text().len(), 10_000);
}
