// Command tlogfs runs and operates a replicated log service that is used as a directory.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

type commands struct {
	Serve   serveCommand   `cmd:"" group:"Nodes" help:"Run a node, alone or in a cluster."`
	Mount   mountCommand   `cmd:"" group:"Nodes" help:"Mount a cluster on a host that is no member."`
	Dev     devCommand     `cmd:"" group:"Nodes" help:"Run a cluster on this machine, to try things out."`
	Certs   certsCommand   `cmd:"" group:"Nodes" help:"Make a certificate authority and certificates."`
	Revoke  revokeCommand  `cmd:"" group:"Nodes" help:"Withdraw the certificates of a host or a client."`
	Status  statusCommand  `cmd:"" group:"Nodes" help:"Show the nodes and the logs, or all about one log."`
	Node    nodeCommand    `cmd:"" group:"Nodes" help:"List, drain and remove nodes."`
	Verify  verifyCommand  `cmd:"" group:"Nodes" help:"Check every record in a stopped node's data directory."`
	Recover recoverCommand `cmd:"" group:"Nodes" help:"Bring back what survives after a majority is lost for good."`

	Ls      lsCommand      `cmd:"" group:"Logs" help:"List a directory."`
	Cat     catCommand     `cmd:"" group:"Logs" help:"Print a log, or a range of it."`
	Append  appendCommand  `cmd:"" group:"Logs" help:"Append lines, each as a record."`
	Consume consumeCommand `cmd:"" group:"Logs" help:"Feed a pointer's unread records to a command."`
	Close   closeCommand   `cmd:"" group:"Logs" help:"Close logs for good."`
	Wait    waitCommand    `cmd:"" group:"Logs" help:"Wait until a log has reached a state."`
	Watch   watchCommand   `cmd:"" group:"Logs" help:"Print the changes of names in a directory as they are made."`
	Attr    attrCommand    `cmd:"" group:"Logs" help:"Get or set a setting, a pointer or another attribute."`
	Mkdir   mkdirCommand   `cmd:"" group:"Logs" help:"Make directories."`
	Mv      mvCommand      `cmd:"" group:"Logs" help:"Rename a log or a directory."`
	Rm      rmCommand      `cmd:"" group:"Logs" help:"Delete logs."`

	Archive archiveCommand `cmd:"" group:"Copies" help:"Archive a closed log; or list, print, verify and delete archives."`
	Export  exportCommand  `cmd:"" group:"Copies" help:"Copy a log's present records to an archive, or a directory to a backup."`
	Restore restoreCommand `cmd:"" group:"Copies" help:"Make a closed log from an archive, or a tree from a backup."`
	Mirror  mirrorCommand  `cmd:"" group:"Copies" help:"Copy a log or a directory to another cluster as it grows."`

	Version versionCommand `cmd:"" help:"Print the version."`
	Hold    holdCommand    `cmd:"" hidden:"" help:"Keep a mount alive between daemons."`
}

// grammar returns the grammar of only the command that args name, because kong takes milliseconds to reflect
// on all of them.
func grammar(args []string) any {
	for command := range reflect.TypeFor[commands]().Fields() {
		if len(args) > 0 && args[0] == strings.ToLower(command.Name) {
			return reflect.New(reflect.StructOf([]reflect.StructField{command})).Interface()
		}
	}
	return &commands{}
}

func main() {
	if filepath.Base(os.Args[0]) == mountHelperName {
		os.Exit(runMountHelper(os.Args[1:]))
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	// Garbage collection is off for the first 10 ms, so that a short command pays for no collection, not even
	// the one that allocating the ballast triggers.
	percent := debug.SetGCPercent(-1)
	time.AfterFunc(10*time.Millisecond, func() {
		tuneCollector()
		debug.SetGCPercent(percent)
	})
	ctx := untilSignal()
	parser := kong.Must(grammar(args),
		kong.Name("tlogfs"), kong.Description("A replicated log service that is used as a directory.\n\n"+exitCodesHelp),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeString)))
	parsed, err := parser.Parse(args)
	if err != nil {
		printError(fmt.Errorf("%w; see --help", err))
		return exitUsage
	}
	if err = parsed.Run(); err == nil {
		return 0
	}
	code := exitCode(err)
	if code != exitInterrupted {
		printError(err)
	}
	return code
}
