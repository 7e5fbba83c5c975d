// A service with a goroutine for each request. Its argument is how many attempts a request may make.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

var attempts, retries atomic.Int64

func hasStock() bool {
	reply, err := http.Get("http://127.0.0.1:9000/stock")
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

func checkStock(mostAttempts int) bool {
	for attempt := 0; attempt < mostAttempts; attempt++ {
		if attempt > 0 {
			retries.Add(1)
			time.Sleep(50 * time.Millisecond)
		}
		attempts.Add(1)
		if hasStock() {
			return true
		}
	}
	return false
}

func main() {
	mostAttempts, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/checkout", func(response http.ResponseWriter, _ *http.Request) {
		if !checkStock(mostAttempts) {
			response.WriteHeader(http.StatusBadGateway)
		}
	})
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:8000", nil)) }()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Fatal(err)
	}
	fmt.Println(attempts.Load(), retries.Load())
}
