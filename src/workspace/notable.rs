//! Files that people edit as ordinary work, and that something will later run.
//!
//! Refusing writes to these would stop that work, so `cordon changes` points them out instead.

use std::path::Path;
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// What runs them, and their names at any depth.
const NOTABLE: &[(&str, &str)] = &[
    (
        "run by make",
        "Makefile GNUmakefile *.mk Makefile.am configure configure.ac",
    ),
    (
        "run by the build",
        "build.rs CMakeLists.txt *.cmake meson.build build.zig build.ninja BUILD.bazel MODULE.bazel *.bzl .bazelrc binding.gyp *.csproj Directory.Build.* Package.swift mix.exs",
    ),
    (
        "run by the build",
        "build.gradle{,.kts} settings.gradle{,.kts} gradlew gradle-wrapper.* pom.xml mvnw .mvn/** build.sbt",
    ),
    (
        "run by a task runner",
        "justfile .justfile Taskfile.{yml,yaml} Rakefile {,.}mise.toml Procfile",
    ),
    (
        "can make npm run programs",
        "package.json .npmrc .yarnrc{,.yml} .pnpmfile.cjs .yarn/{plugins,releases}/**",
    ),
    (
        "run by JavaScript tools",
        "*.config.{js,cjs,mjs,ts,mts} .eslintrc.{js,cjs} .prettierrc.{js,cjs}",
    ),
    (
        "can make cargo run programs",
        "Cargo.toml .cargo/config{,.toml} rust-toolchain{,.toml}",
    ),
    (
        "run by Python tools",
        "setup.py pyproject.toml conftest.py noxfile.py tox.ini sitecustomize.py usercustomize.py site-packages/*.pth",
    ),
    (
        "run by Ruby and PHP tools",
        "Gemfile *.gemspec composer.json",
    ),
    (
        "run by CI",
        ".github/{workflows,actions}/** .gitlab-ci.yml .circleci/** .buildkite/** .travis.yml azure-pipelines.yml Jenkinsfile",
    ),
    (
        "run by a hook manager",
        ".pre-commit-config.yaml {,.}lefthook{,-local}.{yml,yaml,toml} .husky/** .githooks/** .lintstagedrc*",
    ),
    (
        "run in a container or a shell",
        "Dockerfile Containerfile {docker-,}compose.{yml,yaml} .devcontainer/** .devcontainer.json {flake,shell,default}.nix Vagrantfile",
    ),
    (
        "can make an editor run programs",
        ".vscode/** *.code-workspace .idea/** .zed/** .dir-locals.el .exrc .nvim.lua .lazy.lua",
    ),
    (
        "instructs coding agents",
        "CLAUDE{,.local}.md AGENTS{,.override}.md GEMINI.md QWEN.md .{cursor,windsurf,cline,roo}rules .roomodes .goosehints .github/copilot-instructions.md .github/{instructions,prompts,agents,chatmodes,skills,copilot}/**",
    ),
    (
        "instructs or configures coding agents",
        ".claude/{rules,output-styles}/** .{agents,codex,cursor,gemini,opencode,qwen,windsurf,clinerules,roo,kiro,amp,amazonq,continue,factory,junie}/** .aider.model.* .{aider,cursor,gemini}ignore",
    ),
    (
        "sets variables for the tools that load it, such as Aider and Gemini CLI",
        ".env .env.local",
    ),
    (
        "changes what git fetches, filters or shows",
        ".gitmodules .gitattributes .gitignore .lfsconfig .git/info/{attributes,exclude} .git/objects/info/alternates",
    ),
    (
        "run by git",
        ".git/**/hooks/{pre,post,commit,reference,update}*",
    ),
    (
        "git configuration",
        ".git/config .git/config.worktree .git/modules/**/config",
    ),
];

/// Why a change to `path` deserves a look before anything is run unconfined.
pub fn why_notable(path: &Path) -> Option<&'static str> {
    static GLOBS: LazyLock<(GlobSet, Vec<&str>)> = LazyLock::new(|| {
        let (mut set, mut reasons) = (GlobSetBuilder::new(), Vec::new());
        for (why, names) in NOTABLE {
            for name in names.split(' ') {
                let pattern = format!("**/{name}");
                let mut glob = GlobBuilder::new(&pattern);
                glob.literal_separator(true)
                    .case_insensitive(true)
                    .empty_alternates(true);
                set.add(glob.build().expect("the built-in patterns are valid"));
                reasons.push(*why);
            }
        }
        (
            set.build().expect("the built-in patterns are valid"),
            reasons,
        )
    });
    let (set, reasons) = &*GLOBS;
    set.matches(path)
        .first()
        .filter(|_| path.extension().is_none_or(|end| end != "sample"))
        .map(|&index| reasons[index])
}
