package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

type consumeCommand struct {
	Path       string   `arg:"" help:"The log."`
	Command    []string `arg:"" help:"The command and its arguments, after --."`
	Pointer    string   `required:"" placeholder:"NAME" help:"The pointer. One that does not exist is made at the start of the log's series."`
	Follow     bool     `short:"f" help:"Wait for more records, through rotations, until the log closes. By default it stops at the end that the log has now."`
	Batch      uint64   `default:"100000" placeholder:"N" help:"The most records in one batch (${default})."`
	BatchBytes size     `default:"16MiB" placeholder:"SIZE" help:"End a batch once it is this large (${default})."`
	JSON       bool     `help:"Feed one JSON object for each record."`
	remote
}

func (c *consumeCommand) Help() string {
	return "The command runs once for each batch, with the records on its standard input and their numbers in " +
		"TLOGFS_FIRST and TLOGFS_NEXT. The pointer moves only when it exits with 0, so after a crash a batch may come again."
}

func (c *consumeCommand) Validate() error {
	if c.Batch == 0 || c.BatchBytes == 0 || c.BatchBytes > 1<<30 {
		return errors.New("--batch must be at least 1, and --batch-bytes from 1 to 1GiB")
	}
	return nil
}

func (c *consumeCommand) Run(ctx context.Context) error {
	// The command is looked up first, so that a mistyped one does not leave a pointer behind.
	if _, err := exec.LookPath(c.Command[0]); err != nil {
		return usageError{err}
	}
	return c.withFile(ctx, c.Path, func(node *client.Client, file client.File) error {
		log, info, err := c.find(ctx, node, file)
		if err != nil {
			return err
		}
		at, err := c.start(ctx, log)
		var input bytes.Buffer
		end := info.Next
		for err == nil {
			if at >= end && c.Follow {
				end, err = awaitGrowth(ctx, log, at)
			}
			if err != nil || at >= end {
				break
			}
			input.Reset()
			first := at
			if at, err = c.readBatch(ctx, log, first, first+min(end-first, c.Batch), &input); err == nil {
				err = c.feed(&input, first, at)
			}
			if err == nil { // the batch was processed, so the pointer moves even after a signal
				err = log.MovePointer(context.WithoutCancel(ctx), c.Pointer, first, at)
			}
		}
		return err
	})
}

// find returns the log to ask for records and pointers. That is the newest of the series,
// because any other may be deleted once the pointer has passed it, unless the user has named an older log to stop at.
func (c *consumeCommand) find(ctx context.Context, node *client.Client, file client.File) (client.File, *client.Info, error) {
	info, err := file.StatSettled(ctx)
	switch {
	case err != nil:
		return file, nil, err
	case info.GetKind() != client.Log:
		return file, nil, errNotLog
	case info.Rotated && !c.Follow:
		return node.ID(info.Id), info, nil
	}
	return node.Newest(info), info, nil
}

// start returns where the pointer is, and makes it if there is none.
func (c *consumeCommand) start(ctx context.Context, log client.File) (uint64, error) {
	at, err := log.Pointer(ctx, c.Pointer)
	if !errors.Is(err, errcode.NoAttribute) {
		return at, err
	}
	if err := log.SetPointerToStart(ctx, c.Pointer); err != nil {
		return 0, err
	}
	return log.Pointer(ctx, c.Pointer)
}

// awaitGrowth waits until the series holds the given record or has closed, and returns the log's end.
func awaitGrowth(ctx context.Context, log client.File, record uint64) (end uint64, err error) {
	reader, err := log.Read(ctx, client.View{Record: &record, Before: new(record + 1), Series: true, Follow: true})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	if _, err := reader.Next(); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	info, err := log.Stat(ctx)
	return info.GetNext(), err
}

// readBatch reads a whole batch into memory before the command starts, so that a read error cannot give the
// command a truncated batch.
func (c *consumeCommand) readBatch(ctx context.Context, log client.File, first, before uint64, into *bytes.Buffer) (next uint64, err error) {
	reader, err := log.Read(ctx, client.View{Record: &first, Before: &before, Series: true})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	var encoder view.JSON
	for reader.Position() < before && into.Len() < int(c.BatchBytes) {
		r, err := reader.Next()
		if errors.Is(err, errcode.Trimmed) && reader.Position() > first { // The next batch meets the gap.
			break
		}
		if err != nil {
			return 0, err
		}
		if c.JSON {
			record := tlog.Record{Position: tlog.Position{Record: r.Number}, Time: r.Time.UnixNano(), Node: r.Node, UID: r.UID, Data: r.Data}
			r.Data = encoder.Append(into.AvailableBuffer(), record)
		}
		into.Write(r.Data)
	}
	return reader.Position(), nil
}

func (c *consumeCommand) feed(input io.Reader, first, next uint64) error {
	command := exec.Command(c.Command[0], c.Command[1:]...)
	command.Stdin, command.Stdout, command.Stderr = input, os.Stdout, os.Stderr
	command.Env = append(os.Environ(), fmt.Sprint("TLOGFS_FIRST=", first), fmt.Sprint("TLOGFS_NEXT=", next))
	if err := command.Run(); err != nil {
		return fmt.Errorf("%w (%w), so pointer %s stays at record %d", errCommandFailed, err, c.Pointer, first)
	}
	return nil
}
