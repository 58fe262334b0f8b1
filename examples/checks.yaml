# Run it from the top of any git repository:  flow run examples/checks.yaml
# The checks run side by side. One that fails names the file, and the report is not made.
version: 0.1.0
name: checks
description: Check the files that git tracks for mistakes that slip through review.

args:
  maxKb: {help: The largest file that may be tracked, default: 1024}

steps:
  - id: files
    type: deterministic
    command: git ls-files
    verification: {type: word_count_bounds, min: 1}

  - id: conflicts
    type: deterministic
    dependsOn: [files]
    command: git grep -nIE '^(<{7}|>{7}) '; test $? -eq 1 # git grep exits 1 when it finds nothing.

  - id: private-keys
    type: deterministic
    dependsOn: [files]
    command: git grep -lIE '^-{5}BEGIN [A-Z ]*PRIVATE KEY'; test $? -eq 1

  - id: syntax
    type: deterministic
    dependsOn: [files]
    command: |
      git ls-files -z '*.py' '*.json' '*.toml' | python3 -c '
      import ast, json, os, sys, tomllib
      parsers = {"py": ast.parse, "json": json.loads, "toml": lambda data: tomllib.loads(data.decode())}
      names, broken = list(filter(os.path.isfile, sys.stdin.read().split("\0"))), 0
      for name in names:
          try:
              parsers[name.rpartition(".")[2]](open(name, "rb").read())
          except (SyntaxError, ValueError) as error:
              print(f"{name}: {error}")
              broken += 1
      print(f"Python, JSON and TOML files: {len(names)}, broken: {broken}")'
    verification: {type: regex_match, pattern: 'broken: 0\n$'}

  - id: links
    type: deterministic
    dependsOn: [files]
    command: |
      git ls-files -z '*.md' | python3 -c '
      import os, re, sys, urllib.parse
      links = dead = 0
      for name in filter(os.path.isfile, sys.stdin.read().split("\0")):
          prose = re.sub(r"(?s)(`+).*?\1", "", open(name, errors="replace").read())
          for target in re.findall(r"\]\(([\w.][^)#?:\s]*)[)#]", prose):
              links += 1
              if not os.path.exists(os.path.join(os.path.dirname(name), urllib.parse.unquote(target))):
                  print(f"{name}: there is no {target}")
                  dead += 1
      print(f"Links between files in Markdown: {links}, dead: {dead}")'
    verification: {type: regex_match, pattern: 'dead: 0\n$'}

  - id: sizes
    type: deterministic
    dependsOn: [files]
    command: |
      git ls-files -z | python3 -c '
      import os, sys
      names = filter(os.path.isfile, sys.stdin.read().split("\0"))
      large = [name for name in names if os.path.getsize(name) > int(sys.argv[1]) * 1024]
      print(*large, f"Files over {sys.argv[1]} KB: {len(large)}", sep="\n")' {{maxKb}}
    verification: {type: regex_match, pattern: 'KB: 0\n$'}

  - id: report
    type: deterministic
    dependsOn: [conflicts, private-keys]
    command: |
      echo "Tracked files: $(printf %s {{steps.files.output}} | grep -c ''), with no conflict marker or private key"
      printf %s {{steps.syntax.output}} {{steps.links.output}} {{steps.sizes.output}}
