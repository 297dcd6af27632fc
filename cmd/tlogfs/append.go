package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

type appendCommand struct {
	Path     string   `arg:"" help:"The log, which is made if there is none."`
	Lines    []string `arg:"" optional:"" name:"line" help:"Lines to append as one batch. Without any, standard input is read."`
	Raw      bool     `help:"Make a record of each read from standard input, and not of each line."`
	Batch    bool     `help:"Append all of standard input together or not at all; at most 4 MiB."`
	IfNext   *uint64  `placeholder:"N" help:"Append one batch, and only if its first record would get this number."`
	JSON     bool     `help:"Append one batch, and print the numbers that its records got."`
	NoCreate bool     `help:"Fail if there is no such log."`
	Lock     bool     `help:"Wait for the log's lock, as flock does, and hold it meanwhile."`
	remote
}

func (c *appendCommand) Run(ctx context.Context) error {
	return c.withFile(ctx, c.Path, func(_ *client.Client, log client.File) (err error) {
		options := client.WriterOptions{Create: !c.NoCreate}
		if c.Lock {
			if options.Lock, err = c.lock(ctx, log); err != nil {
				return err
			}
			defer options.Lock.Release()
		}
		writer, err := log.OpenWriter(ctx, options)
		if err != nil {
			return err
		}
		appended := make(chan error, 1)
		// A read of standard input cannot be cancelled, so it runs on a goroutine that can be abandoned.
		go func() { appended <- c.append(ctx, writer) }()
		select {
		case err = <-appended:
		case <-ctx.Done():
			err = ctx.Err()
		}
		return cmp.Or(writer.Close(context.WithoutCancel(ctx)), err)
	})
}

func (c *appendCommand) lock(ctx context.Context, log client.File) (*client.Lock, error) {
	lock, err := log.Lock(ctx, client.LockOptions{Wait: true})
	if c.NoCreate || !errors.Is(err, errcode.NotFound) {
		return lock, err
	}
	if _, err := log.Create(ctx, 0o644); err != nil && !errors.Is(err, errcode.Exists) {
		return nil, err
	}
	return log.Lock(ctx, client.LockOptions{Wait: true})
}

func (c *appendCommand) append(ctx context.Context, writer *client.Writer) error {
	if len(c.Lines) == 0 && !c.Batch && c.IfNext == nil && !c.JSON {
		return c.stream(ctx, writer)
	}
	records, err := c.readBatch()
	if err != nil {
		return err
	}
	var first uint64
	if c.IfNext != nil {
		first = *c.IfNext
		err = writer.AppendIf(ctx, *c.IfNext, records...)
	} else {
		first, err = writer.Append(ctx, records...)
	}
	if err != nil || !c.JSON {
		return err
	}
	return printJSON(map[string]uint64{"first": first, "next": first + uint64(len(records))})
}

func (c *appendCommand) readBatch() (records [][]byte, err error) {
	for _, line := range c.Lines {
		records = append(records, []byte(line+"\n"))
	}
	if len(records) > 0 {
		return records, nil
	}
	input, err := io.ReadAll(io.LimitReader(os.Stdin, engine.MaxBatchBytes+1))
	if len(input) > engine.MaxBatchBytes {
		return nil, errcode.TooLarge.New("a batch may have %d bytes", engine.MaxBatchBytes)
	}
	records, _ = c.frame(nil, input, true)
	return records, err
}

func (c *appendCommand) stream(ctx context.Context, writer *client.Writer) error {
	buffer := make([]byte, tlog.MaxRecordBytes)
	held := 0 // bytes of an unfinished line at the front of buffer
	var records [][]byte
	for {
		n, readError := os.Stdin.Read(buffer[held:])
		var rest []byte
		records, rest = c.frame(records[:0], buffer[:held+n], readError != nil)
		if len(records) > 0 {
			if err := writer.Send(ctx, records...); err != nil {
				return err
			}
		}
		held = copy(buffer, rest)
		if errors.Is(readError, io.EOF) {
			return nil
		}
		if readError != nil {
			return readError
		}
	}
}

// frame cuts input into records and appends them to records. It returns an unfinished line as rest, unless
// last says that no more input follows.
func (c *appendCommand) frame(records [][]byte, input []byte, last bool) (_ [][]byte, rest []byte) {
	if c.Raw {
		return slices.AppendSeq(records, slices.Chunk(input, tlog.MaxRecordBytes)), nil
	}
	for len(input) > 0 {
		line, after, complete := tlog.CutLine(input)
		if !complete && !last {
			break
		}
		records = append(records, line)
		input = after
	}
	return records, input
}
