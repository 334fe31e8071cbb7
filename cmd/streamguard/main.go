// Command streamguard is a Redis proxy that gives every producer of a stream one retention policy.
package main

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"github.com/alecthomas/kong"

	"streamguard/internal/config"
	"streamguard/internal/spool"
	"streamguard/rules"
)

type cli struct {
	Flags

	Run     runCommand     `cmd:"" help:"Proxy clients to Redis, and sweep in the background."`
	Check   checkCommand   `cmd:"" help:"Validate the config file, offline."`
	Explain explainCommand `cmd:"" help:"Show the rule for a key, or what a command becomes or why it is refused."`
	Plan    planCommand    `cmd:"" help:"Show what the rules would do to every stream, and change nothing."`
	Sweep   sweepCommand   `cmd:"" help:"Hold every governed stream to its rule, once, with no proxy."`
	Confirm confirmCommand `cmd:"" help:"Let a rule that is held apply, on every proxy."`
	Release releaseCommand `cmd:"" help:"Free a pinned stream: a group skips and acknowledges its backlog, and lives on."`
	Purge   purgeCommand   `cmd:"" help:"Remove entries on purpose, protected or not, with their pending IDs, dead letters and archived copies."`
	Dead    deadCommand    `cmd:"" help:"Show or replay dead letters."`
	Archive archiveCommand `cmd:"" help:"Show, read, restore or verify what is archived."`
	Version versionCommand `cmd:"" help:"Show the version."`
}

// mostUnlogged bounds what run keeps of its log while standard error is not read.
const mostUnlogged = 1 << 20

// verbatim takes an argument as its bytes. kong's own mappers replace what is not UTF-8, and so would name another key.
var verbatim = kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("value")
	if into, ok := target.Addr().Interface().(encoding.TextUnmarshaler); ok && err == nil {
		return into.UnmarshalText([]byte(token.String()))
	} else if err == nil {
		target.SetString(token.String())
	}
	return err
})

func main() { os.Exit(execute()) }

func execute() (status int) {
	var args cli
	parser := kong.Must(&args, kong.Name("streamguard"),
		kong.KindMapper(reflect.String, verbatim), kong.TypeMapper(reflect.TypeFor[rules.Glob](), verbatim), kong.TypeMapper(reflect.TypeFor[condition](), verbatim),
		kong.Description("A Redis proxy that gives every producer of a stream one retention policy.\n\n"+
			"Start with: streamguard plan --upstream HOST:PORT\n\nEach command's --help has examples."))
	verb, err := parser.Parse(config.HideArguments(os.Args[1:]))
	if err != nil {
		fmt.Fprintf(os.Stderr, "streamguard: %s\nSee streamguard --help. An argument that starts with - goes after --.\n", config.Masked(err.Error()))
		return 2
	}

	var stderr io.Writer = os.Stderr
	if verb.Command() == "run" { // a proxy must outlast the reader of its log
		signal.Ignore(syscall.SIGPIPE)
		log := spool.New("the log", os.Stderr, mostUnlogged)
		defer func() { _ = log.Flush(spool.Patience) }()
		stderr = log
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(stderr, nil)))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	verb.BindTo(ctx, (*context.Context)(nil))
	err = verb.Run(&args.Flags)
	stop()
	if err == nil {
		return 0
	}
	if _, ok := errors.AsType[config.Mistakes](err); !ok {
		err = fmt.Errorf("streamguard: %w", err)
	}
	fmt.Fprintln(stderr, err)
	return 1
}
