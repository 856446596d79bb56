"""The words that the guard knows, in lower case."""

import re
from typing import NamedTuple


class Language(NamedTuple):
    """Words for "one" that are also articles are left free."""

    fixed: str  # numbers, negation, yes and no
    local: str  # the same, but harmless in another language, so fixed only amid this one
    common: str  # frequent, and hardly used in the other languages or in code


LANGUAGES = {
    "English": Language(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy "
        "eighty ninety hundred thousand million billion trillion half twice dozen plus minus "
        "yes no not never cannot true false null none neither nor nobody "
        "isn aren wasn weren doesn didn hasn haven hadn couldn shouldn wouldn mustn",
        "don",
        "the that are were has have you your it its which their they be can",
    ),
    "German": Language(
        "eins zwei drei vier fünf sechs sieben acht neun zehn zwölf dreizehn vierzehn fünfzehn "
        "sechzehn siebzehn achtzehn neunzehn zwanzig dreißig vierzig fünfzig sechzig siebzig "
        "achtzig neunzig hundert tausend millionen milliarde milliarden hälfte dutzend "
        "nein nicht nichts nie niemals niemand kein keine keinen keinem keiner keines weder ohne",
        "elf ja",
        "der und ist das mit ein eine für von auf sich wird sind",
    ),
    "French": Language(
        "zéro deux trois quatre cinq huit neuf dix onze douze treize quatorze quinze vingt vingts "
        "trente quarante cinquante soixante mille milliard milliards moitié douzaine "
        "oui jamais rien aucun aucune",
        "sept seize cent cents ne n pas ni sans non",
        "les et une dans pour avec sont cette aux nous vous",
    ),
    "Spanish": Language(
        "cero tres cuatro cinco seis siete ocho nueve diez trece catorce dieciséis diecisiete "
        "dieciocho diecinueve veinte treinta cuarenta cincuenta sesenta setenta ochenta noventa "
        "cien ciento doscientos trescientos quinientos millón millones mitad docena "
        "sí nunca jamás nada nadie ningún ninguno ninguna tampoco",
        "dos once doce quince mil sin",
        "el los las y pero muy más hay tiene también",
    ),
    "Italian": Language(
        "quattro cinque sette nove dieci undici dodici tredici quattordici quindici sedici "
        "diciassette diciotto diciannove trenta quaranta cinquanta sessanta settanta ottanta "
        "novanta cento duecento milione milioni miliardo miliardi metà dozzina "
        "sì né niente nulla nessun nessuno nessuna senza neanche nemmeno",
        "due tre sei otto venti mila mai non",
        "di che è della gli sono nel anche più questo",
    ),
    "Portuguese": Language(
        "dois duas três quatro sete oito treze dezesseis dezasseis dezessete dezassete dezoito "
        "dezenove dezanove vinte trinta quarenta cinquenta sessenta oitenta cem duzentos "
        "trezentos quinhentos milhão milhões bilhão bilhões metade dúzia "
        "não nem ninguém nenhum nenhuma",
        "dez doze mil sim sem",
        "uma é são ao em foi também você pelo pela",
    ),
    "Dutch": Language(
        "één twee drie vijf zes zeven negen tien twaalf dertien veertien vijftien zestien "
        "zeventien achttien negentien twintig dertig veertig vijftig zestig zeventig tachtig "
        "negentig honderd duizend miljoen miljard helft nee niet niets nooit geen zonder",
        "nul elf ja",
        "het een van voor zijn ook wordt naar",
    ),
    "Swedish": Language(
        "noll två fyra sju åtta nio tolv tretton fjorton femton sexton sjutton arton nitton tjugo "
        "trettio fyrtio femtio sextio sjuttio åttio nittio hundra tusen miljon miljoner "
        "nej aldrig ingen inget ingenting utan",
        "tre fem sex tio elva ja inte inga",
        "och att är för på som",
    ),
    "Polish": Language(
        "jeden jedna jedno dwa dwie dwóch trzy trzech cztery pięć sześć siedem osiem dziewięć "
        "dziesięć jedenaście dwanaście dwadzieścia trzydzieści czterdzieści pięćdziesiąt dwieście "
        "tysiąc tysiące tysięcy milion milionów pół nigdy nikt żaden żadna żadne bez",
        "sto tak nic ani",
        "się jest że oraz przez są dla",
    ),
    "Russian and Ukrainian": Language(
        "ноль один одна одно два две двух три трёх трех четыре пять шесть семь восемь девять "
        "десять одиннадцать двенадцать тринадцать четырнадцать пятнадцать шестнадцать семнадцать "
        "восемнадцать девятнадцать двадцать тридцать сорок пятьдесят шестьдесят семьдесят "
        "восемьдесят девяносто сто двести триста тысяча тысячи тысяч миллион миллиона миллионов "
        "миллиард половина да нет не ни никогда ничего никто нельзя без "
        "нуль дві чотири шість сім вісім двадцять тисяча мільйон ні ніколи нічого немає",
        "",
        "",
    ),
}
PROSE_WORDS = "of to an at this we he she was but there"  # common in prose, of no one language

# Chinese and Japanese have no spaces, so these are sought inside a token.
WIDE_FIXED = re.compile(
    "[\u3007零一二三四五六七八九十百千万萬亿億兆两兩半不没沒无無非未否勿]"
    "|ない|なく|なかっ|ませ|せん|いいえ|^(?:な|ず|はい|别|別)$"
)
WIDE_HARMLESS = re.compile(
    "一些|一起|一般|一直|一定|一样|一樣|一切|一致|一旦|一緒|一方|一部|统一|进一步|十分|非常|未来|未來"
    "|不过|不断|不仅|不同|无论"
)
WIDE_OPEN = ("な", "ま")  # the next character decides between a verb and its negation

# Words that code sets directly beside a name.
KEYWORDS = (
    "if elif else for while in is not and or as with from import def class lambda return yield "
    "await async assert del raise except const let var new select where"
)
STRING_PREFIXES = "f r b u t rb br rf fr"
# The programming languages that a fence may name, by how a comment starts there.
HASH_DIALECTS = (
    "python py bash sh shell zsh powershell toml ruby rb r perl dockerfile makefile julia elixir"
)
SLASH_DIALECTS = (
    "javascript js jsx typescript ts tsx c cpp cs csharp java kotlin scala swift go rust php dart "
    "css scss json jsonc"
)
DASH_DIALECTS = "sql lua haskell"
