"""How often each word occurs."""

from bitdew import Job


def words(line):
    for word in line.split():
        yield word, 1


job = Job(map=words, combine=sum)
