// The stock service: the deepest one, which checks tokens and fails when an incident tells it to.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

const items = 1000

func route(request *http.Request) (int, string) {
	path := request.URL.Path
	item, _ := strconv.Atoi(strings.TrimPrefix(path, "/items/"))
	switch {
	case path == "/healthz":
		return http.StatusOK, "ok"
	case !strings.HasPrefix(request.Header.Get("Authorization"), "Bearer valid-"):
		return http.StatusUnauthorized, "the token has expired"
	case path == "/summary":
		return http.StatusOK, fmt.Sprint(items, " items")
	case path == "/reservations":
		return http.StatusCreated, "reserved"
	case item >= 1 && item <= items:
		return http.StatusOK, fmt.Sprint(item%17, " in stock")
	}
	return http.StatusNotFound, "no such item"
}

func serve(writer http.ResponseWriter, request *http.Request) {
	now := float64(time.Now().UnixMilli()) / 1000
	fmt.Printf("%.3f in %s %s\n", now, request.Header.Get("X-Staging-Call"), request.URL.Path)
	mode, err := os.ReadFile(os.Getenv("CONTROL"))
	if err != nil {
		log.Fatal(err)
	}
	status, text := http.StatusServiceUnavailable, "try again later"
	switch string(mode) {
	case "healthy":
		status, text = route(request)
	case "hanging":
		select {
		case <-request.Context().Done():
		case <-time.After(10 * time.Second):
		}
	}
	writer.WriteHeader(status)
	fmt.Fprint(writer, text)
}

func main() {
	log.Fatal(http.ListenAndServe(os.Getenv("LISTEN"), http.HandlerFunc(serve)))
}
