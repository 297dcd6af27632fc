// Lumberjack logs its standard input through gopkg.in/natefinch/lumberjack.v2.
// The line "rotate" rotates the file, and the line "ping" is answered with "pong".
//
//	lumberjack FILE
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"gopkg.in/natefinch/lumberjack.v2"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: lumberjack FILE")
	}
	file := &lumberjack.Logger{Filename: os.Args[1]}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		var err error
		switch line := input.Text(); line {
		case "ping":
			_, err = fmt.Println("pong")
		case "rotate":
			err = file.Rotate()
		default:
			_, err = fmt.Fprintln(file, line)
		}
		// An application goes on when its logger fails.
		if err != nil {
			log.Print(err)
		}
	}
	if err := file.Close(); err != nil {
		log.Print(err)
	}
}
