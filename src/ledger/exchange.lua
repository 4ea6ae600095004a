-- One replica's turn at a set's stream: appends its entries, and returns those after its position.
-- Entries are numbered 0-1, 0-2, ... within an epoch, so that a reader can tell if one is missing.
local state, stream, replicas = KEYS[1], KEYS[2], KEYS[3]
local call = cjson.decode(ARGV[1])
local now = tonumber(redis.call('TIME')[1])
local SILENT_SECONDS, AWAITED, PAGE = 600, 0, 5000

local function field(name) return redis.call('HGET', state, name) end
local function raise(name, value)
  if tonumber(value) > tonumber(field(name)) then redis.call('HSET', state, name, value) end
end

-- A restarted server may have come back with an older copy of the stream.
if field('server') ~= call.server or field('epoch') == call.broken_epoch then
  redis.call('DEL', state, stream, replicas)
  redis.call('HSET', state, 'epoch', call.spare_epoch, 'server', call.server, 'began', now,
    'last', 0, 'floor', 0, 'forgotten', 0)
end
local began = tonumber(field('began'))

local entries = {}
if field('epoch') == call.epoch then
  for _, name in ipairs(call.await) do redis.call('HSETNX', replicas, name, AWAITED) end
  for index = 2, #ARGV, 2 do
    local number = redis.call('HINCRBY', state, 'last', 1)
    redis.call('XADD', stream, '0-' .. number, 'time', ARGV[index], 'entry', ARGV[index + 1])
  end
  raise('forgotten', call.forgotten)
  if call.has_published and tonumber(redis.call('HGET', replicas, call.name) or 0) < now then
    redis.call('HSET', replicas, call.name, now)
    local first = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
    local has_covered = first and tonumber(first[2][2]) < call.covered
    for _, entry in ipairs(has_covered and redis.call('XRANGE', stream, '-', '+', 'COUNT', PAGE) or {}) do
      if tonumber(entry[2][2]) >= call.covered then break end
      redis.call('XDEL', stream, entry[1])
      raise('floor', string.sub(entry[1], 3))
      raise('forgotten', entry[2][2])
    end
  end
  for _, entry in ipairs(redis.call('XRANGE', stream, '0-' .. (call.position + 1), '+', 'COUNT', PAGE)) do
    entries[#entries + 1] = {string.sub(entry[1], 3), entry[2][4]}
  end
end

local present, awaited, seen = {}, {}, redis.call('HGETALL', replicas)
for index = 1, #seen, 2 do
  local name, time = seen[index], tonumber(seen[index + 1])
  if time == AWAITED and not call.stop_waiting and call.covered < (began + 1) * 1000 then
    awaited[#awaited + 1] = name
  elseif time > now - SILENT_SECONDS then
    present[#present + 1] = name
  else
    redis.call('HDEL', replicas, name)
  end
end
return {field('epoch'), now - began, field('last'), field('floor'), field('forgotten'), present, awaited, entries}
