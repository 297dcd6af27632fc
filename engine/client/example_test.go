package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connect reaches a node on this machine. For a cluster, give Addresses, Certs and Name.
func connect(ctx context.Context) *client.Client {
	c, err := client.Dial(ctx, client.Config{Socket: os.Getenv("TLOGFS_SOCKET")})
	check(err)
	return c
}

// Append two records, and read them back.
func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{Socket: os.Getenv("TLOGFS_SOCKET")})
	check(err)
	defer c.Close()

	writer, err := c.Path("app.log").OpenWriter(ctx, client.WriterOptions{Create: true})
	check(err)
	first, err := writer.Append(ctx, []byte("started\n"), []byte("ready\n"))
	check(err)
	check(writer.Close(ctx))

	reader, err := c.Path("app.log").Read(ctx, client.View{Record: &first})
	check(err)
	defer reader.Close()
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Printf("%d %s", record.Number, record.Data)
	}
	// Output:
	// 0 started
	// 1 ready
}

// Stream records without waiting for each.
func ExampleWriter_Send() {
	ctx := context.Background()
	c := connect(ctx)
	defer c.Close()

	writer, err := c.Path("events").OpenWriter(ctx, client.WriterOptions{Create: true})
	check(err)
	for i := range 100_000 {
		check(writer.Send(ctx, fmt.Appendf(nil, "event %d\n", i)))
	}
	check(writer.Close(ctx)) // all are on disk now

	info, err := c.Path("events").Stat(ctx)
	check(err)
	fmt.Println(info.Next)
	// Output: 100000
}

// Append only if nobody else has since the log was read.
func ExampleWriter_AppendIf() {
	ctx := context.Background()
	c := connect(ctx)
	defer c.Close()

	writer, err := c.Path("ledger").OpenWriter(ctx, client.WriterOptions{Create: true})
	check(err)
	defer writer.Close(ctx)
	fmt.Println(writer.AppendIf(ctx, 0, []byte("open account\n")))
	err = writer.AppendIf(ctx, 0, []byte("open account\n"))
	fmt.Println(errors.Is(err, errcode.NotAtEnd), err)
	// Output:
	// <nil>
	// true the next record is 1, not 0
}

// Consume from a named pointer, which keeps unread records from retention.
func ExampleFile_MovePointer() {
	ctx := context.Background()
	c := connect(ctx)
	defer c.Close()
	jobs := c.Path("jobs")

	writer, err := jobs.OpenWriter(ctx, client.WriterOptions{Create: true})
	check(err)
	_, err = writer.Append(ctx, []byte("wash"), []byte("dry"), []byte("fold"))
	check(errors.Join(err, writer.Close(ctx), jobs.CloseLog(ctx), jobs.SetPointer(ctx, "worker", 1)))

	// Follow would wait for more, if the log were not closed.
	reader, err := jobs.Read(ctx, client.View{Pointer: "worker", Follow: true})
	check(err)
	defer reader.Close()
	for {
		job, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Println(string(job.Data))
		check(jobs.MovePointer(ctx, "worker", job.Number, job.Number+1))
	}
	// Output:
	// dry
	// fold
}
