// Nxadm-tail follows a file by name with github.com/nxadm/tail, and prints its lines.
//
//	nxadm-tail [-poll] FILE
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/nxadm/tail"
)

func main() {
	poll := flag.Bool("poll", false, "poll the file instead of using inotify")
	flag.Parse()
	follower, err := tail.TailFile(flag.Arg(0), tail.Config{Follow: true, ReOpen: true, CompleteLines: true, Poll: *poll})
	if err != nil {
		log.Fatal(err)
	}
	for line := range follower.Lines {
		fmt.Println(line.Text)
	}
	log.Fatal("stopped following: ", follower.Wait())
}
