package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/tlogfs/tlogfs/engine/client"
)

type watchCommand struct {
	Path      string `arg:"" help:"The directory."`
	Recursive bool   `short:"r" help:"Include the directories below it."`
	JSON      bool   `help:"Print a JSON object for each event."`
	remote
}

func (c *watchCommand) Run(ctx context.Context) error {
	return c.withFile(ctx, c.Path, func(_ *client.Client, dir client.File) error {
		watcher, err := dir.Watch(ctx, client.WatchOptions{Recursive: c.Recursive})
		if err != nil {
			return err
		}
		defer watcher.Close()
		fmt.Fprintln(os.Stderr, "tlogfs watching") // A script waits for this line before it lists the directory.
		for err == nil {
			var event *client.Event
			if event, err = watcher.Next(); err == nil {
				err = c.print(event)
			}
		}
		return err
	})
}

type jsonEvent struct {
	Event string `json:"event"`
	jsonPath
	OldPath       string `json:"old-path,omitempty"`
	OldPathBase64 []byte `json:"old-path-base64,omitempty"`
	ID            uint64 `json:"id,omitempty"`
	Kind          string `json:"kind,omitempty"`
}

func (c *watchCommand) print(event *client.Event) error {
	change := strings.ToLower(event.Change.String())
	if c.JSON {
		object := jsonEvent{Event: change, jsonPath: newJSONPath(event.Path), OldPath: event.OldPath, OldPathBase64: unlessUTF8(event.OldPath)}
		if file := event.File; file != nil {
			object.ID, object.Kind = file.Id, strings.ToLower(file.GetKind().String())
		}
		return printJSON(object)
	}
	fields := []string{change}
	for _, path := range []string{event.OldPath, event.Path} {
		if path != "" {
			fields = append(fields, shown(path))
		}
	}
	_, err := fmt.Println(strings.Join(fields, "\t"))
	return err
}
