//! What a key can do, and where. The names are Claude Code's, but for `cordon:` and `editor:`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Global,
    Chat,
    /// Wherever text is typed.
    Editor,
    Autocomplete,
    Confirmation,
    Select,
    HistorySearch,
    /// While a command runs.
    Task,
    Transcript,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Interrupt,
    Exit,
    Suspend,
    Redraw,
    ToggleTodos,
    ToggleTranscript,
    SearchHistory,
    Cancel,
    Submit,
    Accept,
    Previous,
    Next,
    Toggle,
    Newline,
    ClearInput,
    CycleMode,
    ModelPicker,
    ExternalEditor,
    Stash,
    Background,
    Grant,
    Dictate,
    Edit(Edit),
    /// By this many half pages.
    Scroll(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
    DeleteLeft,
    DeleteRight,
    DeleteWordLeft,
    DeleteWordRight,
    DeleteToSpace,
    DeleteToStart,
    DeleteToEnd,
    Yank,
    Undo,
}

/// Each action's name, and the context and the keys that it has by default.
#[rustfmt::skip]
pub const ACTIONS: &[(&str, Action, Context, &[&str])] = {
    use {Action::*, Context::*, self::Edit::*};
    &[
        ("app:interrupt", Interrupt, Global, &["ctrl+c"]),
        ("app:exit", Exit, Global, &["ctrl+d"]),
        ("app:suspend", Suspend, Global, &["ctrl+z"]),
        ("app:redraw", Redraw, Global, &["ctrl+l"]),
        ("app:toggleTodos", ToggleTodos, Global, &["ctrl+t"]),
        ("app:toggleTranscript", ToggleTranscript, Global, &["ctrl+o"]),
        ("history:search", SearchHistory, Global, &["ctrl+r"]),
        ("history:previous", Previous, Chat, &["up", "ctrl+p"]),
        ("history:next", Next, Chat, &["down", "ctrl+n"]),
        ("chat:cancel", Cancel, Chat, &["esc"]),
        ("chat:submit", Submit, Chat, &["enter"]),
        ("chat:newline", Newline, Chat, &["ctrl+j", "shift+enter", "alt+enter"]),
        ("chat:clearInput", ClearInput, Chat, &[]),
        ("chat:cycleMode", CycleMode, Chat, &["shift+tab"]),
        ("chat:modelPicker", ModelPicker, Chat, &["alt+p"]),
        ("chat:externalEditor", ExternalEditor, Global, &["ctrl+g", "ctrl+x ctrl+e"]),
        ("chat:stash", Stash, Chat, &["ctrl+s"]),
        ("chat:undo", Edit(Undo), Editor, &["ctrl+_"]),
        ("cordon:grant", Grant, Chat, &["ctrl+x g", "alt+g"]),
        ("voice:pushToTalk", Dictate, Chat, &["ctrl+space", "alt+v"]),
        ("task:background", Background, Task, &["ctrl+b", "ctrl+x ctrl+b"]),
        ("autocomplete:accept", Accept, Autocomplete, &["tab"]),
        ("autocomplete:dismiss", Cancel, Autocomplete, &["esc"]),
        ("autocomplete:previous", Previous, Autocomplete, &["up"]),
        ("autocomplete:next", Next, Autocomplete, &["down"]),
        ("confirm:yes", Accept, Confirmation, &[]),
        ("confirm:no", Cancel, Confirmation, &[]),
        ("confirm:previous", Previous, Confirmation, &[]),
        ("confirm:next", Next, Confirmation, &[]),
        ("confirm:toggle", Toggle, Confirmation, &["space"]),
        ("select:accept", Submit, Select, &["enter"]),
        ("select:cancel", Cancel, Select, &["esc"]),
        ("select:previous", Previous, Select, &["up", "ctrl+p"]),
        ("select:next", Next, Select, &["down", "ctrl+n"]),
        ("historySearch:next", SearchHistory, HistorySearch, &["ctrl+r"]),
        ("historySearch:accept", Accept, HistorySearch, &["tab", "esc"]),
        ("historySearch:cancel", Cancel, HistorySearch, &["ctrl+g"]),
        ("historySearch:execute", Submit, HistorySearch, &["enter"]),
        ("transcript:exit", Cancel, Transcript, &["q", "esc"]),
        ("transcript:scroll", Scroll(2), Transcript, &[]),
        ("scroll:lineUp", Previous, Transcript, &["up", "k"]),
        ("scroll:lineDown", Next, Transcript, &["down", "j"]),
        ("scroll:halfPageUp", Scroll(-1), Transcript, &["ctrl+u"]),
        ("scroll:halfPageDown", Scroll(1), Transcript, &["ctrl+d"]),
        ("scroll:pageUp", Scroll(-2), Transcript, &["pageup", "b"]),
        ("scroll:pageDown", Scroll(2), Transcript, &["pagedown", "space"]),
        ("scroll:top", Scroll(i32::MIN), Transcript, &["home", "g"]),
        ("scroll:bottom", Scroll(i32::MAX), Transcript, &["end", "G"]),
        ("editor:left", Edit(Left), Editor, &["left", "ctrl+b"]),
        ("editor:right", Edit(Right), Editor, &["right", "ctrl+f"]),
        ("editor:wordLeft", Edit(WordLeft), Editor, &["alt+b", "alt+left", "ctrl+left"]),
        ("editor:wordRight", Edit(WordRight), Editor, &["alt+f", "alt+right", "ctrl+right"]),
        ("editor:lineStart", Edit(LineStart), Editor, &["home", "ctrl+a"]),
        ("editor:lineEnd", Edit(LineEnd), Editor, &["end", "ctrl+e"]),
        ("editor:deleteLeft", Edit(DeleteLeft), Editor, &["backspace", "shift+backspace", "ctrl+h"]),
        ("editor:deleteRight", Edit(DeleteRight), Editor, &["delete"]),
        ("editor:deleteWordLeft", Edit(DeleteWordLeft), Editor, &["alt+backspace", "ctrl+backspace"]),
        ("editor:deleteWordRight", Edit(DeleteWordRight), Editor, &["alt+d"]),
        ("editor:deleteToSpace", Edit(DeleteToSpace), Editor, &["ctrl+w"]),
        ("editor:deleteToStart", Edit(DeleteToStart), Editor, &["ctrl+u"]),
        ("editor:deleteToEnd", Edit(DeleteToEnd), Editor, &["ctrl+k"]),
        ("editor:yank", Edit(Yank), Editor, &["ctrl+y"]),
    ]
};

/// Claude Code's contexts for screens that Cordon does not have.
pub const FOREIGN_CONTEXTS: [&str; 13] = [
    "help",
    "themepicker",
    "settings",
    "tabs",
    "attachments",
    "footer",
    "messageselector",
    "diffdialog",
    "diffpanel",
    "modelpicker",
    "plugin",
    "scroll",
    "doctor",
];

impl Context {
    /// `name` is in lower case.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = ACTIONS.iter().map(|action| action.2);
        all.find(|context| format!("{context:?}").to_lowercase() == name)
    }
}
