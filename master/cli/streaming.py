"""`bitdew streaming`: Hadoop streaming's flags, in front of `run` and `submit`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from bitdew import commands
from bitdew.errors import BitdewError
from master.cli import submitting

_SET_BY_US = {"job_file", "inputs", "output", "format", "count", "files", "params"}
_TAKE_SEVERAL = ("-input", "-file")
_INSTEAD = {
    "-conf": "give its settings with -D",
    "-mapdebug": "`bitdew debug JOB` runs a failed task again",
    "-reducedebug": "`bitdew debug JOB` runs a failed task again",
    "-o": "use -output",
}
_INPUT_FORMATS = ("TextInputFormat", "KeyValueTextInputFormat")


class HadoopCommand(click.Command):
    """Click alone would read an unknown -flag as a row of one-letter options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: p for p in self.get_params(ctx) for name in (*p.opts, *p.secondary_opts)}
        plain: list[str] = []
        words, flag = iter(args), ""
        for word in words:
            if word[1:] in options and word.startswith("--"):
                word = word[1:]  # Hadoop takes two dashes too
            if word in options:
                flag = word
                plain.append(word)
                if not getattr(options[word], "is_flag", False):
                    plain += [value for value in [next(words, None)] if value is not None]
            elif word.startswith(("--", "-D")):
                flag = ""
                plain.append(word)
            elif word.startswith("-"):
                instead = _INSTEAD.get(word, "see `bitdew streaming --help`")
                raise click.UsageError(f"{word} is not supported: {instead}")
            else:
                plain += [flag, word] if flag in _TAKE_SEVERAL else [word]
        return super().parse_args(ctx, plain)


_several = partial(click.option, multiple=True)


@click.command(cls=HadoopCommand, context_settings={"help_option_names": ["--help", "-help"]})
@_several("-input", "inputs", metavar="PATH", required=True, help="Files, folders or globs.")
@click.option("-output", metavar="DIR", help="A new folder; without it, standard output.")
@click.option("-mapper", metavar="COMMAND", required=True)
@click.option("-combiner", metavar="COMMAND")
@click.option("-reducer", metavar="COMMAND", help="Without it, lines are sorted; NONE skips that.")
@click.option("-numReduceTasks", "reduces", metavar="N", help="1 by default; 0 for maps only.")
@_several("-file", "single", metavar="PATH", help="A side file or folder.")
@_several("-files", "-cacheFile", "listed", metavar="PATH[#NAME],...", help="Several of them.")
@_several("-archives", "-cacheArchive", "archives", metavar="PATH[#NAME],...", help="Unpacked.")
@_several("-cmdenv", metavar="K=V", callback=commands.settings, help="A variable for commands.")
@_several(
    "-D", "-jobconf", "settings", metavar="K=V", callback=commands.settings, help="A setting."
)
@click.option("-partitioner", metavar="CLASS", help="KeyFieldBasedPartitioner.")
@click.option("-inputformat", metavar="CLASS", default="TextInputFormat", help="Text only.")
@click.option("-outputformat", metavar="CLASS", default="TextOutputFormat", help="Text only.")
@click.option("-verbose", is_flag=True, help="Print the job file that is submitted.")
@_several(
    "--with", "requirements", metavar="REQUIREMENT", help="A Python package for the commands."
)
@click.pass_context
def streaming(
    context: click.Context,
    /,
    inputs: tuple[str, ...],
    output: str | None,
    mapper: str,
    combiner: str | None,
    reducer: str | None,
    reduces: str | None,
    single: tuple[str, ...],
    listed: tuple[str, ...],
    archives: tuple[str, ...],
    cmdenv: dict[str, str],
    settings: dict[str, str],
    partitioner: str | None,
    inputformat: str,
    outputformat: str,
    verbose: bool,
    requirements: tuple[str, ...],
    **options: Any,
) -> None:
    """Run commands as mapper and reducer, with Hadoop streaming's flags.

    With --slots or --volunteers, on a private grid; otherwise on the one you are logged in to.
    """
    from bitdew.streaming import staging
    from bitdew.streaming.settings import PARTITIONER, REDUCES, is_class

    if not is_class(inputformat, *_INPUT_FORMATS):
        hint = "for so many lines a map, use --chunk-records" if "NLine" in inputformat else ""
        raise BitdewError(f"-inputformat {inputformat} is not supported: {hint or 'only text is'}")
    if not is_class(outputformat, "TextOutputFormat"):
        raise BitdewError(f"-outputformat {outputformat} is not supported: only text is")
    if reducer == "NONE":
        reducer, reduces = None, "0"
    if reducer and is_class(reducer, "IdentityReducer"):
        reducer = None
    flags = {REDUCES: reduces, PARTITIONER: partitioner}
    settings = {name: value for name, value in settings.items() if flags.get(name) is None}
    settings |= {name: value for name, value in flags.items() if value is not None}
    runner, options = _runner(context, options)

    with tempfile.TemporaryDirectory(prefix="bitdew-") as folder:
        stage = staging.Stage(Path(folder))
        for entry in single:
            stage.add_file("-file", entry)
        for entry in (entry for each in listed for entry in each.split(",")):
            stage.add_file("-files", entry)
        for entry in (entry for each in archives for entry in each.split(",")):
            stage.add_archive("-archives", entry)
        texts = {"mapper": mapper, "combiner": combiner, "reducer": reducer}
        words = {
            role: stage.command(f"-{role}", text)
            for role, text in texts.items()
            if text is not None
        }
        job_file = stage.job_file(words, settings, cmdenv, reusable=options["reuse"])
        if verbose:
            commands.tell(job_file.read_text())
        context.invoke(
            runner,
            job_file=str(job_file),
            inputs=tuple(staging.input_paths(inputs)),
            output=None if output is None else Path(staging.local("-output", output)),
            format="tsv",
            files=stage.side_files,
            params={},
            requirements=requirements,
            **options,
        )
    if options.get("detach"):
        commands.tell("fetch its lines with `bitdew fetch JOB --format tsv`")


def _runner(
    context: click.Context, options: dict[str, Any]
) -> tuple[click.Command, dict[str, Any]]:
    """`run` or `submit`, and the options that it takes."""
    private = options["slots"] is not None or options["volunteers"]
    runner = submitting.run if private else submitting.submit
    taken = {param.name for param in runner.params}
    for name, param in _JOB_OPTIONS.items():
        given = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if given and name not in taken:
            where = "does not go with" if private else "needs"
            raise BitdewError(f"{param.opts[0]} {where} --slots or --volunteers")
    return runner, {name: value for name, value in options.items() if name in taken}


_JOB_OPTIONS = {
    param.name: param
    for param in (*submitting.run.params, *submitting.submit.params)
    if param.name and param.name not in _SET_BY_US
}
streaming.params += _JOB_OPTIONS.values()

COMMANDS = [streaming]
