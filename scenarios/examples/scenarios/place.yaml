version: 1
question: place
description: Do the two new services fit beside what runs?
files: [../clusters/shop]
expect:
  conclusion: true
